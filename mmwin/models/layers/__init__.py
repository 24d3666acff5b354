"""The attention layers and blocks."""
