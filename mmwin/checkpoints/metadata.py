"""The metadata that a checkpoint stores about its training run, read without executing code."""

import ast
from dataclasses import dataclass
from typing import Any

from mmwin.checkpoints.io import Checkpoint, CheckpointSource, read_checkpoint
from mmwin.checkpoints.migration import migrate_config, migrate_dataset_meta, restore_swin_defaults


class UnsafeConfigError(ValueError):
    """An embedded config contains a value that could execute code."""


@dataclass(frozen=True)
class CheckpointMetadata:
    """A checkpoint's `meta`. Any field can be empty in a file from another tool."""

    source: str
    meta: dict[str, Any]

    @property
    def dataset_meta(self) -> dict[str, Any]:
        """The training set's classes and palette, and the values that the run derived from it."""
        dataset_meta = migrate_dataset_meta(self.meta)
        if "score_thr" in self.meta:
            dataset_meta["score_thr"] = self.meta["score_thr"]
        return {key: value for key, value in dataset_meta.items() if value is not None}

    @property
    def classes(self) -> list[str]:
        return [str(name) for name in self.dataset_meta.get("classes", ())]

    @property
    def config_text(self) -> str | None:
        text = self.meta.get("cfg")
        return text if isinstance(text, str) else None

    @property
    def version(self) -> str | None:
        """The mmwin version that saved the file, from 0.2.0 on. Such a file has every weight."""
        return self.meta.get("mmwin_version")

    def parse_config(self, *sections: str) -> dict[str, Any]:
        """Return the listed top-level `sections` that the config has, without executing it."""
        try:
            cfg = {
                target.id: _evaluate_literal(statement.value)
                for statement in ast.parse(self.config_text or "").body
                if isinstance(statement, ast.Assign)
                for target in statement.targets
                if isinstance(target, ast.Name) and target.id in sections
            }
        except (SyntaxError, ValueError, TypeError, RecursionError) as error:
            raise UnsafeConfigError("is not made of plain values") from error
        migrate_config(cfg)
        restore_swin_defaults(cfg, self.meta)
        return cfg


def parse_checkpoint_metadata(
    checkpoint: Checkpoint, source: CheckpointSource
) -> CheckpointMetadata:
    """Return the metadata of a `checkpoint` that was read from `source`."""
    meta = checkpoint.get("meta")
    return CheckpointMetadata(str(source), meta if isinstance(meta, dict) else {})


def read_checkpoint_metadata(source: CheckpointSource) -> CheckpointMetadata:
    """Read the metadata of the checkpoint at a path, a URL or `hf://owner/name`."""
    return parse_checkpoint_metadata(read_checkpoint(source, mmap=True), source)


def _evaluate_literal(node: ast.expr | None) -> Any:
    """Evaluate `node` like `ast.literal_eval`, and also accept `dict(...)` and `inf`."""
    match node:
        case ast.Call(func=ast.Name("dict"), args=args, keywords=keywords):
            keyword_arguments: Any = {
                keyword.arg: _evaluate_literal(keyword.value) for keyword in keywords
            }
            return dict(*map(_evaluate_literal, args), **keyword_arguments)
        case ast.Dict(keys=keys, values=values):
            return dict(
                zip(map(_evaluate_literal, keys), map(_evaluate_literal, values), strict=True)
            )
        case ast.List(elts=items):
            return [_evaluate_literal(item) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_evaluate_literal(item) for item in items)
        case ast.Name("inf") | ast.UnaryOp(ast.USub(), ast.Name("inf")):
            return float(ast.unparse(node))
    return ast.literal_eval(node or "")
