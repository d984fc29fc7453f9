"""One module for each protocol. Each maps its messages onto `Service`, and holds nothing else."""
