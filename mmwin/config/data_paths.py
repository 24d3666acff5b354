"""The data paths in a config, and checks on them."""

from pathlib import Path
from typing import Any

from mmengine import Config

from mmwin.config.utils import get_type_name, iter_dataset_configs, iter_dicts
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.utils.output_ownership import require_output_directory


def get_data_paths(cfg: Config, *splits: str) -> list[Path]:
    """Return the local files and directories that the dataloaders of `splits` read."""
    paths: list[Path] = []
    for loader in filter(None, (cfg.get(f"{split}_dataloader") for split in splits)):
        for dataset in iter_dataset_configs(loader["dataset"]):
            root, prefix = str(dataset.get("data_root") or ""), dataset.get("data_prefix")
            if dataset.get("backend_args") or "://" in root:
                continue
            # mmdet's Mask2Former configs for instances inherit a `seg` prefix that nothing reads.
            if get_type_name(dataset) == "CocoDataset" and not _loads_semantic_masks(loader):
                prefix = {key: value for key, value in (prefix or {}).items() if key != "seg"}
            prefixes = list(prefix.values()) if isinstance(prefix, dict) else [prefix]
            if not any(prefixes) and str(dataset.get("type")).endswith("ImageNet"):
                prefixes = [dataset.get("split")]
            names = [name for name in (dataset.get("ann_file"), *prefixes) if name]
            paths += [Path(root, name) for name in names or [""] if "://" not in str(name)]
    return list(dict.fromkeys(paths))


def _loads_semantic_masks(loader: dict[str, Any]) -> bool:
    return any(node.get("with_seg") for node in iter_dicts(loader))


def require_data(cfg: Config, *splits: str) -> None:
    """Raise with the expected directory layout if a data path of `splits` is missing."""
    paths = get_data_paths(cfg, *splits)
    if all(path.exists() for path in paths):
        return
    layout = "".join(f"  {path}{'' if path.exists() else '  (missing)'}\n" for path in paths)
    raise MmwinError(
        f"The dataset is not where the config expects it. From {Path.cwd()}, it reads:\n{layout}"
        "Put or link the data there, or specify another dataset with --data DIR."
    )


def resolve_output_directory(cfg: Config, output_path: str, parameter: str) -> str:
    """Return the absolute path of an output directory, which must not contain the test dataset.

    Args:
        cfg: The config whose test dataloader defines the inputs.
        output_path: The output directory.
        parameter: How error messages refer to the argument that `output_path` came from.
    """
    directory = Path(output_path).expanduser().resolve()
    loader = cfg.get("test_dataloader")
    roots = (
        [dataset.get("data_root") for dataset in iter_dataset_configs(loader["dataset"])]
        if loader
        else []
    )
    inputs = [*get_data_paths(cfg, "test"), *map(Path, filter(None, roots))]
    if any(path.is_dir() and path.resolve().is_relative_to(directory) for path in inputs):
        raise InvalidArgumentError(
            f"{parameter} is {output_path}, which contains the dataset. Give a new directory."
        )
    require_output_directory(directory, parameter)
    return str(directory)
