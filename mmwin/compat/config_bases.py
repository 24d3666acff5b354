"""Resolve `mmdet::`, `mmseg::`, `mmpretrain::` and `mmwin::` bases on any stack.

MMEngine looks a package up by its distribution's name, in a fixed table and through pkg_resources.
The table lacks mmwin and the OneDL forks, and current setuptools lacks pkg_resources. Import names
are the same everywhere, so they are used instead.
"""

from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from mmwin.errors import OPENMMLAB_LIBRARIES, require_packages


def get_config_directory(package: str) -> Path:
    """Return the config directory of an installed `package`, or of its clone."""
    require_packages(package)
    spec = find_spec(package)
    assert spec and spec.origin
    package_directory = Path(spec.origin).parent
    packaged_directory = package_directory / ".mim" / "configs"
    return (
        packaged_directory if packaged_directory.is_dir() else package_directory.parent / "configs"
    ).resolve()


def apply_patch(config: ModuleType) -> None:
    upstream_get_cfg_path = config.Config._get_cfg_path

    def get_cfg_path(base: str, filename: str) -> tuple[str, str | None]:
        package, separator, name = base.partition("::")
        if not separator or package not in (*OPENMMLAB_LIBRARIES, "mmwin"):
            return upstream_get_cfg_path(base, filename)
        # Unscoped types in mmwin's configs belong to the task's OpenMMLab library.
        return str(get_config_directory(package) / name), None if package == "mmwin" else package

    config.Config._get_cfg_path = staticmethod(get_cfg_path)
