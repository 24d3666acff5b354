"""`mmwin train`, for a clone that is not installed and for `mim train mmwin`."""

import sys
from pathlib import Path

root = Path(__file__).resolve().parents[1]
if (root / "mmwin").is_dir():
    sys.path.insert(0, str(root))

from mmwin.cli import main  # noqa: E402

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()
