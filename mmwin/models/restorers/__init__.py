"""The image restoration model."""
