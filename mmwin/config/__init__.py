"""Find and load configs. `mmwin.config.utils` queries and edits them."""

from mmwin.config.loader import CONFIG_DIRECTORY, find_config, get_shipped_configs, load_config

__all__ = ["CONFIG_DIRECTORY", "find_config", "get_shipped_configs", "load_config"]
