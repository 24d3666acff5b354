"""A missing image is not replaced by one of the same name, and names resolve in linear time."""

from mmwin.data.inspection.directory import DatasetDirectory
from mmwin.data.inspection.path_resolver import ImagePathResolver
from tests.utils.inspection import write_files


def create_resolver(root, *paths):
    return ImagePathResolver(DatasetDirectory(write_files(root, dict.fromkeys(paths, ""))))


def test_resolve_paths_does_not_substitute_a_thumbnail(data_root):
    resolver = create_resolver(data_root, "0.png", "small/0.png", "small/1.png")
    image_path, missing = resolver.resolve_paths(["0.png", "1.png"], data_root / "a.json", "")
    assert image_path == data_root / "0.png"
    assert missing == "1.png (to use small/1.png instead, write that path in a.json)"
    assert resolver.resolve_paths(["0.png", "small/1.png"], data_root / "a.json", "")[1].is_file()


def test_resolve_paths_follows_a_path_out_of_the_export(data_root):
    names = ["a/0.png", "b/0.png", "../b/1.png"]
    resolver = create_resolver(data_root, "a/0.png", "b/0.png", "b/1.png")
    expected = [data_root / name.removeprefix("../") for name in names]
    assert resolver.resolve_paths(names, data_root / "a/x.json", "") == expected


def test_resolve_paths_does_not_visit_other_exports(data_root, monkeypatch):
    resolver = create_resolver(data_root, *(f"{task}/images/0.png" for task in range(50)))
    visited_files = []
    monkeypatch.setattr(resolver.directory, "get_split", lambda file: visited_files.append(file))
    files = resolver.resolve_paths(["0.png"], data_root / "7/a.xml", "")
    assert files == [data_root / "7/images/0.png"] and set(visited_files) <= set(files)
