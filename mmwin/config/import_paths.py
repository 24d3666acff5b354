"""Make a saved config find the user's modules, from any working directory."""

import sys
import sysconfig
from pathlib import Path

from mmengine import Config

from mmwin.config.utils import iter_dicts


def get_custom_imports(cfg: Config) -> list[str]:
    """Return the modules in `cfg.custom_imports`, except mmwin."""
    names = (cfg.get("custom_imports") or {}).get("imports") or []
    return [name for name in ([names] if isinstance(names, str) else names) if name != "mmwin"]


def format_import_paths(cfg: Config) -> str:
    """Return the statements that add the directories of the user's modules to `sys.path`.

    These are the modules that `cfg` imports or takes a `type` from, unless they are installed.
    """
    types = [node["type"] for node in iter_dicts(cfg.to_dict()) if "type" in node]
    qualified_names = [
        *get_custom_imports(cfg),
        *(getattr(value, "__module__", str(value)) for value in types if not _is_bare_name(value)),
    ]
    packages = {name.partition(".")[0] for name in qualified_names} - {"mmwin", "__main__"}
    directories = sorted({str(path) for name in packages for path in _find_import_roots(name)})
    if not directories:
        return ""
    # MMEngine would substitute a variable in double braces.
    literals = [ascii(directory).replace("{", r"\x7b") for directory in directories]
    return "import sys\n\n" + "".join(f"sys.path.append({text})\n" for text in literals) + "\n"


def _is_bare_name(value: object) -> bool:
    return isinstance(value, str) and "." not in value


def _find_import_roots(package: str) -> list[Path]:
    """Return the `sys.path` entries that supply the imported `package`, outside site-packages."""
    attributes = getattr(sys.modules.get(package), "__dict__", {})
    locations = attributes.get("__path__") or [attributes.get("__file__")]
    installation_roots = [
        Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")
    ]
    roots = [Path(location).parent.resolve() for location in locations if location]
    return [root for root in roots if not any(map(root.is_relative_to, installation_roots))]
