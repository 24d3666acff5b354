"""The shipped configs: their published results, parameter counts and FLOPs."""

from mmwin.zoo.catalog import Deviation, ZooEntry, load_zoo_entries

__all__ = ["Deviation", "ZooEntry", "load_zoo_entries"]
