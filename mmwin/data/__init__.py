"""Read and inspect a user's dataset, and configure a run for it."""

from mmwin.data.configure import fit_config

__all__ = ["fit_config"]
