"""Find the images on which a run's initial weights were trained."""

from typing import Any

from mmengine import Config

from mmwin.checkpoints import read_checkpoint_metadata
from mmwin.config.utils import find_by_type
from mmwin.data.inspection.holdout import (
    INITIAL_DIGESTS_KEY,
    VERSION,
    VERSION_KEY,
    get_trained_fingerprints,
)
from mmwin.errors import MmwinError, get_first_line
from mmwin.utils.distributed import print_on_main_process
from mmwin.zoo import load_zoo_entries

#: Sources of weights that mmwin did not train. They are not downloaded just to read the metadata.
THIRD_PARTY_PREFIXES = (
    *("https://download.openmmlab.com/", "https://download.pytorch.org/"),
    *("open-mmlab://", "openmmlab://", "mmcls://", "torchvision://", "modelzoo://"),
)


def read_initial_dataset_meta(cfg: Config) -> dict[str, Any]:
    """Return a `dataset_meta` with the training images of `cfg.load_from` and pretrained modules.

    A checkpoint's fingerprints include those of its own initial weights, so the result is
    transitive.
    """
    sources = {str(cfg.load_from)} if cfg.get("load_from") else set()
    pretrained = {str(node.get("checkpoint")) for node in find_by_type(cfg.model, "Pretrained")}
    sources |= {source for source in pretrained if "://" not in source}
    if any("://" in source for source in sources):
        sources -= {entry.weights for entry in load_zoo_entries().values()}
    fingerprints: set[str] = set()
    digests: set[str] = set()
    for source in sorted(sources):
        if source.startswith(THIRD_PARTY_PREFIXES):
            continue
        try:
            dataset_meta = read_checkpoint_metadata(source).dataset_meta
        except (MmwinError, OSError) as error:  # Training fails when it loads the weights.
            print_on_main_process(
                f"The training images of {source} are unknown: {get_first_line(error)}"
            )
            continue
        fingerprints |= get_trained_fingerprints(dataset_meta)
        digests.update(dataset_meta.get("training_digests", ()))
    return {VERSION_KEY: VERSION, "fingerprints": [*fingerprints], INITIAL_DIGESTS_KEY: [*digests]}
