"""When each word is said: from a model's attention where that can be trusted, else estimated."""
