"""Subclasses of mmdet's assigners."""
