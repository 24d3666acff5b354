"""Helpers that every package shares: files, devices, processes and tiling."""
