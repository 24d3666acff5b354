"""The package is layered as docs/architecture.md says."""

import ast
import re
from pathlib import Path

import pytest

from mmwin import models, registry

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "mmwin"
#: Modules that index the whole package. They import it only inside functions.
INDEX_MODULES = ("__init__", "__main__", "registry", "tasks")
#: The first two compare or rewrite type names in stored configs, and build nothing from them.
#: The last is a post-import hook, which only triggers the installation of the checkpoint loaders.
EXEMPT_MODULES = ("config_diff", "migration", "inferencer_checkpoints")


def get_layer(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def read_layer_order():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    table = page.partition("## Packages")[2].partition("\n## ")[0]
    cells = re.findall(r"(?m)^\| (.+?) \|", table)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)[/.]", cell)}


def find_registered_types():
    """Map each name that can follow `mmwin.` in a `type` string to the layer that registers it."""
    layers = dict.fromkeys([*registry.HEADS, *models.ASSIGNERS, "Conv2d"], "models")
    for path in PACKAGE.rglob("*.py"):
        pattern = r'register_module\((?:"(\w+)")?.*\)\n(?:class|def) (\w+)'
        for name, definition in re.findall(pattern, path.read_text("utf-8")):
            layers[name or definition] = get_layer(path)
    return layers


def find_dependencies(source, registered_types):
    """Return the layers that `source` names, by import, by module path or by `type` string."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module, aliases, level):
                assert level == 0, "imports are absolute"
                names |= {f"{module}.{alias.name}" for alias in aliases}
            case ast.Import(aliases):
                names |= {alias.name for alias in aliases}
            case ast.Constant(str(text)) if re.fullmatch(r"mmwin(\.\w+)+", text):
                names.add(text)
    members = {name.split(".")[1] for name in names if name.startswith("mmwin.")}
    return {registered_types.get(member, member) for member in members}


def test_layer_table_lists_every_package_and_module():
    paths = [*PACKAGE.glob("*/__init__.py"), *PACKAGE.glob("[!_]*.py")]
    assert read_layer_order().keys() == {get_layer(path) for path in paths}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from mmwin.engine.launch import train", "engine"),
        ("from mmwin import engine", "engine"),
        ("def load():\n    import mmwin.export", "export"),
        ("dict(type='mmwin.CocoMetric')", "evaluation"),
        ("cfg.runner_type = 'mmwin.Runner'", "engine"),
    ],
)
def test_find_dependencies_sees_imports_and_type_strings(source, expected):
    assert find_dependencies(source, find_registered_types()) == {expected}


def test_layers_depend_only_on_lower_layers():
    order, registered_types = read_layer_order(), find_registered_types()
    violations = []
    for path in PACKAGE.rglob("*.py"):
        layer = get_layer(path)
        if layer not in INDEX_MODULES and path.stem not in EXEMPT_MODULES:
            for dependency in find_dependencies(path.read_text("utf-8"), registered_types):
                if order.get(dependency, len(order)) < order[layer]:
                    violations.append(f"{path.relative_to(ROOT)} depends on {dependency}")
    assert not violations
