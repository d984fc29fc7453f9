"""One small package for each family, the contract they meet, and the registry that finds them."""
