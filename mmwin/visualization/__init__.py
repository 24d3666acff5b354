"""Draw boxes, masks and labels. Importing this package needs no PyTorch."""
