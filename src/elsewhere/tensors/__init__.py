"""What every part that uses PyTorch shares: losses, devices, its global state, and files of tensors."""
