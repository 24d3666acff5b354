"""Prediction results, masks and logits as NumPy arrays, without PyTorch."""
