"""Read model-index.yml and the families' metafiles."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mmengine

from mmwin.config import CONFIG_DIRECTORY

MODEL_INDEX_DIRECTORY = CONFIG_DIRECTORY.parent


class Deviation(NamedTuple):
    """A count of mmwin's that differs from the published one, and the cause."""

    counted: str
    cause: str


@dataclass(frozen=True)
class ZooEntry:
    """One shipped config. Counts are as published, such as "48M", or None if unpublished."""

    name: str
    config: Path
    parameters: str | None
    flops: str | None
    input_size: tuple[int, int] | None
    results: dict[str, dict[str, float]]
    """Values by dataset name and metric name."""
    weights: str | None
    notes: str | None
    deviations: dict[str, Deviation]
    """Keyed by "Parameters" or "FLOPs"."""

    @property
    def family(self) -> str:
        return self.config.parent.name

    @property
    def results_summary(self) -> str:
        """The results on one line, with the dataset names if there are several."""
        return "; ".join(
            (f"{dataset}: " if len(self.results) > 1 else "")
            + ", ".join(f"{metric} {value}" for metric, value in metrics.items())
            for dataset, metrics in self.results.items()
        )


def load_zoo_entries() -> dict[str, ZooEntry]:
    """Return every shipped config's entry by name, in the metafiles' order."""
    metafiles = mmengine.load(MODEL_INDEX_DIRECTORY / "model-index.yml")["Import"]
    models = [
        model
        for path in metafiles
        for model in mmengine.load(MODEL_INDEX_DIRECTORY / path)["Models"]
    ]
    return {model["Name"]: _parse_entry(model) for model in models}


def _parse_entry(model: dict[str, Any]) -> ZooEntry:
    metadata = model.get("Metadata", {})
    results: dict[str, dict[str, float]] = {}
    for result in model.get("Results", []):
        results.setdefault(result["Dataset"], {}).update(result["Metrics"])
    return ZooEntry(
        name=model["Name"],
        config=MODEL_INDEX_DIRECTORY / model["Config"],
        parameters=metadata.get("Parameters"),
        flops=metadata.get("FLOPs"),
        input_size=tuple(metadata.get("Input Size", ())) or None,
        results=results,
        weights=model.get("Weights"),
        notes=model.get("Notes"),
        deviations={
            quantity: Deviation(deviation["Counted"], deviation["Cause"])
            for quantity, deviation in model.get("Deviations", {}).items()
        },
    )
