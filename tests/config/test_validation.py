"""Hints name only options that exist."""

import argparse
import ast
import re
from importlib import import_module
from pathlib import Path

import pytest
from mmengine import Config

import mmwin
from mmwin.cli import SUBCOMMANDS
from mmwin.config.validation import translate_build_errors, translate_runtime_errors
from mmwin.errors import MmwinError
from tests.utils.state_dicts import build_model

FLAG_PATTERN = re.compile(r"(?<![\w-])--[a-z][a-z0-9_-]*")
OTHER_PROGRAMS_PATTERN = re.compile(r"\b(pip|torchrun|srun)\b")


@pytest.mark.parametrize(
    ("option", "hint"),
    [
        ("img_size", "Did you mean 'pretrain_img_size'?"),
        ("windows_size", "Did you mean 'window_size'?"),
        ("size", "Remove it."),
        ("stages", "Remove it."),  # an argument of the base class only
    ],
)
def test_unknown_option_hint_names_accepted_argument(option, hint):
    cfg = Config(dict(model={"type": "mmwin.SwinTransformer", option: 224}))
    with pytest.raises(MmwinError) as error, translate_build_errors(cfg):
        build_model("mmwin", **cfg.model)
    assert str(error.value).endswith(f"has no option {option!r}. {hint}")


def test_autocast_error_suggests_no_amp():
    with pytest.raises(MmwinError, match="--no-amp"), translate_runtime_errors():
        raise RuntimeError("\"nms_kernel\" not implemented for 'BFloat16'")


def test_messages_name_only_defined_flags():
    defined_flags = {"--version"}
    for name in SUBCOMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"mmwin.cli.{name}").add_arguments(parser)
        defined_flags |= parser._option_string_actions.keys()
    texts = [
        node.value
        for path in Path(mmwin.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    mentioned_flags = {
        flag
        for text in texts
        if not OTHER_PROGRAMS_PATTERN.search(text)
        for flag in FLAG_PATTERN.findall(text)
    }
    assert "--data" in mentioned_flags and mentioned_flags - defined_flags == set()
