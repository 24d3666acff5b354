"""Read the output directory of a prediction job."""

import json
from pathlib import Path


def list_output_files(directory):
    paths = Path(directory).rglob("[!.]*")
    files = (path for path in paths if path.is_file() and not path.parent.name.startswith("."))
    return sorted(path.relative_to(directory).as_posix() for path in files)


def read_predictions(directory):
    return json.loads(Path(directory, "predictions.json").read_text())
