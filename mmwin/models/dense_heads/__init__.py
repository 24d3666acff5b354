"""Optimized subclasses of mmdet's dense heads."""
