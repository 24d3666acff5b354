"""Write submission files for the Darmstadt Noise Dataset, whose targets are not public."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from mmwin.errors import import_optional
from mmwin.images import to_array
from mmwin.registry import METRICS
from mmwin.utils.output_ownership import claim_output_directory, write_owned_file

scipy = import_optional("scipy", "scipy")
# MATLAB 7.3 files are HDF5, with the axes of every array reversed.
h5py = import_optional("h5py", "h5py")


@METRICS.register_module()
class DNDSubmission(BaseMetric):
    """Writes each restored crop to `out_dir`, then one file per image to `out_dir/bundled`."""

    default_prefix = "DND"

    def __init__(self, out_dir: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.out_dir = Path(out_dir)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        claim_output_directory(self.out_dir, "DNDSubmission's out_dir")
        for sample in data_samples:
            crop = to_array(sample["output"])
            _save_matrices(self.out_dir / f"{sample['name']}.mat", {"Idenoised_crop": crop})
            self.results.append(sample["name"])

    def compute_metrics(self, results: list[str]) -> dict[str, int]:
        names_by_image = defaultdict(list)
        for name in sorted(results):
            names_by_image[name.partition("_")[0]].append(name)
        bundle_directory = self.out_dir / "bundled"
        for image_id, names in names_by_image.items():
            cells = np.empty(len(names), dtype=object)
            for index, name in enumerate(names):
                cells[index] = scipy.io.loadmat(self.out_dir / f"{name}.mat")["Idenoised_crop"]
            _save_matrices(
                bundle_directory / f"{image_id}.mat",
                dict(Idenoised=cells, israw=False, eval_version="1.0"),
            )
        print_log(f"The DND submission files are in {bundle_directory}", "current")
        return {"crops": len(results)}


def _save_matrices(path: Path, matrices: dict[str, Any]) -> None:
    with write_owned_file(
        path, "DND submission", "Change DNDSubmission's out_dir."
    ) as temporary_path:
        scipy.io.savemat(temporary_path, matrices)
