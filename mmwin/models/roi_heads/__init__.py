"""Optimized subclasses of mmdet's RoI heads."""
