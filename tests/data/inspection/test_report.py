"""The inspection report, through `mmwin check`."""

import numpy as np
import pytest
from PIL import Image

from mmwin.cli import main
from mmwin.visualization.palette import get_palette
from tests.utils.dataset_writers import write_coco_dataset


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_check_writes_report_and_preview_without_modifying_data(data_root, tmp_path, capsys):
    pytest.importorskip("mmdet")
    before = read_files(write_coco_dataset(data_root))
    for _ in range(2):
        main(
            ["check", "mask_rcnn_swin_t_coco", "--data", data_root, "--work-dir", tmp_path / "work"]
        )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {
        "train val share",
        "6 6 images kept",
        "4 4 33.33% 2 blue",
        "Nothing was dropped.",
    } <= set(lines)
    assert any(line.startswith("Learning rate:") for line in lines)
    assert read_files(data_root) == before
    # Two manifests, the fingerprints, samples.jpg and dropped.csv.
    assert len([*tmp_path.glob("work/mmwin_data/[!.]*")]) == 5

    # The first image has a green box at x 34 to 58, y 8 to 24, blended with its class's color.
    preview = np.asarray(Image.open(tmp_path / "work/mmwin_data/samples.jpg"))
    inside, outside = preview[22 + 100, 290], preview[22 + 250, 290]
    blended = 0.55 * np.array([0, 220, 0]) + 0.45 * np.array(get_palette(3)[1])
    np.testing.assert_allclose([inside, outside], [blended, [0, 0, 0]], atol=5)


def test_check_reports_missing_directory_without_traceback(data_root, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["check", "denoise_uformer_t_sidd", "--data", data_root])
    assert exit_info.value.code == 1
    message = capsys.readouterr().err
    assert message.startswith(f"mmwin check: {data_root} is not a ") and "--data" in message
