"""The result class of each task."""
