"""The one training loop, which runs one trial or many at once."""
