import os
from pathlib import Path

import pytest

from mmwin.errors import MmwinError
from mmwin.utils.fileio import pair_files, walk_files
from mmwin.utils.output_ownership import mark_as_output, write_atomically


def test_walk_files_reports_every_skipped_path(tmp_path):
    for name in ["b/2.png", "a.png", ".hidden/3.png", "b/._2.png", "out/4.png", "run/mmwin_data/5"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    mark_as_output(tmp_path / "out")
    (tmp_path / "self.png").symlink_to("self.png")
    (tmp_path / "gone.png").symlink_to("nowhere")
    (tmp_path / "b/up").symlink_to("..")
    os.mkfifo(tmp_path / "pipe.png")

    skipped = {}
    assert [*walk_files(tmp_path, skipped.__setitem__)] == [
        tmp_path / "a.png",
        tmp_path / "b/2.png",
    ]
    assert {path.name for path in skipped} == {"out", "run", "self.png", "gone.png", "pipe.png"}
    assert "broken link" in skipped[tmp_path / "self.png"]
    assert [*walk_files(tmp_path / "out", skipped.__setitem__)] == [tmp_path / "out/4.png"]


def test_pair_files_matches_unique_keys():
    a, b, a_mask, c_mask = map(Path, ["a.jpg", "b.jpg", "a.png", "c.png"])
    assert pair_files([a, b], [c_mask, a_mask], lambda file: file.stem) == (
        [(a, a_mask)],
        [b],
        [c_mask],
    )
    with pytest.raises(MmwinError, match=r"a\.jpg and a\.png"):
        pair_files([a, a_mask], [], lambda file: file.stem)


def test_write_atomically_keeps_old_file_on_failure(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(MmwinError, match="file: No space. Make room"):  # noqa: RUF043, SIM117
        with write_atomically(path, "Make room.") as temporary_path:
            temporary_path.write_text("new")
            raise OSError(28, "No space")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
