"""Inspect a dataset directory: its splits, images and annotations."""
