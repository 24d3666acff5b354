"""Swin, CSWin and Uformer."""
