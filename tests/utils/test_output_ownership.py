"""A command replaces or deletes only the files that it recorded."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from mmwin.errors import MmwinError
from mmwin.utils import output_ownership
from mmwin.utils.fileio import walk_files


def write_owned_text(path, text, file_type="test"):
    with output_ownership.write_owned_file(path, file_type) as temporary_path:
        temporary_path.write_text(text)


@pytest.mark.parametrize("origin", ["unrecorded", "edited", "restored", "link", "other type"])
def test_owned_file_functions_keep_a_user_file(tmp_path, origin):
    path = tmp_path / "result.txt"
    if origin != "unrecorded":
        write_owned_text(path, "tool" if origin == "edited" else "user", "test")
    if origin == "restored":
        assert output_ownership.delete_owned_file(path, "test")
    if origin == "link":
        path.rename(tmp_path / "target.txt")
        path.symlink_to("target.txt")
    path.write_text("user")
    file_type = "other" if origin == "other type" else "test"

    with pytest.raises(MmwinError, match=r"result\.txt exists"):
        write_owned_text(path, "new", file_type)
    assert not output_ownership.delete_owned_file(path, file_type)
    assert output_ownership.find_writable_path(path, file_type) == tmp_path / "result-2.txt"
    assert path.read_text() == "user"


def test_write_owned_file_replaces_its_output_in_a_copied_and_linked_directory(tmp_path):
    write_owned_text(tmp_path / "first/result.txt", "one")
    with output_ownership.write_atomically(tmp_path / "first/result.txt") as temporary_path:
        temporary_path.write_text("two")
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    (tmp_path / "link").symlink_to("copy")
    write_owned_text(tmp_path / "link/result.txt", "three")
    assert (tmp_path / "copy/result.txt").read_text() == "three"
    assert (tmp_path / "first/result.txt").read_text() == "two"


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize(
    "write",
    [output_ownership.create_output_file, lambda p: output_ownership.write_owned_file(p, "test")],
)
def test_writers_keep_a_dangling_link_and_a_file_that_appears(
    tmp_path, monkeypatch, write, has_hard_links
):
    def reject_link(source, destination):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    with pytest.raises(MmwinError, match="exists"), write(tmp_path / "late") as temporary_path:
        temporary_path.write_text("tool")
        (tmp_path / "late").write_text("user")
    (tmp_path / "link").symlink_to("missing")
    with pytest.raises(MmwinError, match="exists"), write(tmp_path / "link") as temporary_path:
        temporary_path.write_text("tool")
    with write(tmp_path / "free") as temporary_path:
        temporary_path.write_text("tool")

    assert [(tmp_path / name).read_text() for name in ("late", "free")] == ["user", "tool"]
    assert (tmp_path / "link").is_symlink() and not (tmp_path / "missing").exists()


def test_walk_files_skips_output_directories_and_recorded_files(tmp_path):
    (tmp_path / "photo.png").write_text("user")
    write_owned_text(tmp_path / "curves.png", "tool")
    output_ownership.claim_output_directory(tmp_path / "shown", "--show-dir")
    write_owned_text(tmp_path / "shown/cat/1.png", "tool")
    (
        output_ownership.create_output_directory(tmp_path / "predicted", "unused") / "1.png"
    ).write_text("tool")

    assert [*walk_files(tmp_path, lambda *skipped: None)] == [tmp_path / "photo.png"]
    assert [*walk_files(tmp_path / "shown", lambda *skipped: None)] == [
        tmp_path / "shown/cat/1.png"
    ]


@pytest.mark.skipif(os.name != "posix", reason="needs sh")
def test_main_flushes_open_files_and_accepts_a_closed_stderr(tmp_path):
    script = """
import sys, types
import mmwin.cli

def run_command(args):
    sys.stderr.write("progress")
    hook = types.SimpleNamespace(file=open(path, "w"))
    hook.runner = hook
    hook.file.write("loss")

path = sys.argv.pop()
sys.modules["mmwin.cli.doctor"] = types.SimpleNamespace(add_arguments=id, run_command=run_command)
mmwin.cli.main()
"""
    command = [sys.executable, "-c", script, "doctor", str(tmp_path / "losses.csv")]
    subprocess.run(["sh", "-c", 'exec "$@" 2>&-', "sh", *command], check=True)
    assert (tmp_path / "losses.csv").read_text() == "loss"
