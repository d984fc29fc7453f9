"""Runs sequences in batches. It reads no text and shapes no audio."""
