"""Optimized subclasses of mmseg's decode heads."""
