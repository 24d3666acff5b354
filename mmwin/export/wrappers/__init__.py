"""The module that is exported for each task."""
