"""Find a config, load it, and list the files that it inherits from."""

import difflib
import sys
from collections.abc import Iterator
from pathlib import Path

from mmengine import Config

from mmwin.compat.config_bases import get_config_directory
from mmwin.config.assignments import start_recording
from mmwin.config.class_types import convert_class_types
from mmwin.errors import OPENMMLAB_LIBRARIES, MmwinError, require_packages

CONFIG_DIRECTORY = get_config_directory("mmwin")


def get_shipped_configs() -> dict[str, Path]:
    """Return the configs that come with mmwin, by name."""
    paths = sorted(CONFIG_DIRECTORY.glob("*/*.py"))
    return {path.stem: path for path in paths if path.parent.name != "_base_"}


def find_config(config: str | Path) -> Path:
    """Return the file for `config`, which is a path or the name of a shipped config."""
    path = Path(config).expanduser()
    if path.is_file():
        return path
    shipped = get_shipped_configs()
    name = path.name.removesuffix(".py")
    if name in shipped and path.parent == Path():
        return shipped[name]
    closest = difflib.get_close_matches(name, shipped, n=1)
    hint = f"Did you mean {closest[0]}? " if closest else ""
    raise MmwinError(
        f"{config} is neither a file nor a shipped config. {hint}`mmwin list` shows them all."
    )


def load_config(config: str | Path) -> Config:
    """Load `config`, a path or the name of a shipped config, and merge its base configs."""
    path = find_config(config)
    try:
        # `custom_imports` may name a module in the directory of the config or of one of its bases.
        for file in _iter_config_files(str(path)):
            if (
                not is_packaged_config(file)
                and (directory := str(Path(file).resolve().parent)) not in sys.path
            ):
                sys.path.append(directory)
        cfg = Config.fromfile(path)
        convert_class_types(cfg)
    except MmwinError:
        raise
    except Exception as error:  # A config is Python code, so it can raise anything.
        is_encoding_error = isinstance(error, UnicodeError) or "U+FEFF" in str(error)
        hint = ". Save it and its bases as UTF-8 without BOM." if is_encoding_error else ""
        raise MmwinError(f"Cannot read the config {path}: {error}{hint}") from error
    require_packages(cfg.get("default_scope"))
    start_recording(cfg)
    return cfg


def load_base_configs(cfg: Config) -> Iterator[Config]:
    """Yield `cfg` reloaded from its file, then its bases, up to the first packaged ones."""
    if cfg.filename and Path(cfg.filename).is_file():
        for file in _iter_config_files(cfg.filename):
            yield Config.fromfile(file, import_custom_modules=False)


def _iter_config_files(file: str) -> Iterator[str]:
    yield file
    if not is_packaged_config(file) and not Config._is_lazy_import(file):
        for base in Config._get_base_files(file):
            yield from _iter_config_files(Config._get_cfg_path(base, file)[0])


def is_packaged_config(file: str | Path) -> bool:
    """Return whether `file` ships with mmwin or an OpenMMLab library.

    A user's config in the same directory as a shipped one does not count.
    """
    path = Path(file).resolve()
    if ".mim" in path.parts or path.is_relative_to(CONFIG_DIRECTORY / "_base_"):
        return True
    if any(  # the libraries' pure Python configs
        parent.name == "configs"
        and parent.parent.name in OPENMMLAB_LIBRARIES
        and parent.with_name("__init__.py").is_file()
        for parent in path.parents
    ):
        return True
    metafile = path.with_name("metafile.yml")
    return metafile.is_file() and f"/{path.name}" in metafile.read_text(encoding="utf-8")
