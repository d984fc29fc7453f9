"""What families share. A layer reads its weights and records itself in a graph."""
