"""Optimized subclasses of the upstream necks."""
