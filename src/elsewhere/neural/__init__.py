"""All that trains in PyTorch. Importing this package alone does not import PyTorch."""
