"""The commands and snippets of README.md and docs/ work as written.

`bash` and `python` blocks run from top to bottom, in a temporary directory per page, which
contains `configs/`, `tools/`, and those files in `SAMPLES` that the page names. A Python block
that begins with `# NAME.py` is saved as that file. Training runs for one step on small images
and downloads nothing, and its checkpoint substitutes for any that the page names in that directory.

Below the line `<!-- not run: REASON -->`, a block is only parsed.
"""

import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import mmwin
from benchmarks import report
from mmwin.cli import SUBCOMMANDS, main
from mmwin.config import find_config, load_config
from mmwin.config.utils import get_dataset_config, iter_dicts
from mmwin.engine import launch
from mmwin.errors import MissingPackageError
from tests.reference.cases import Case
from tests.utils import dataset_writers

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^( *<!-- not run: [^\n]+ -->\n)?( *)```(\w*)\n(.*?)^\2```$", re.M | re.S)
CONFIG_NAME = re.compile(r"\b(?:[a-z0-9]+_)+(?:swin|cswin|uformer)_[tsbl]_\w+\b(?![*{])")
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


class CodeBlock(NamedTuple):
    language: str
    code: str
    is_runnable: bool

    def get_commands(self):
        lines = self.code.replace("\\\n", " ").splitlines()
        return [line for line in lines if shlex.split(line, comments=True)]


def iter_code_blocks(page):
    for skipped, indent, language, code in CODE_BLOCK.findall(page.read_text("utf-8")):
        yield CodeBlock(language, re.sub(f"(?m)^{indent}", "", code), not skipped)


def get_mmwin_arguments(command):
    """Return the subcommand and arguments that a shell command gives to mmwin, if it calls it."""
    words = shlex.split(command, comments=True)
    for index, (word, next_word) in enumerate(zip(words, [*words[1:], ""], strict=True)):
        if word == "mmwin" and (index == 0 or next_word in SUBCOMMANDS) and "mim" not in words:
            return words[index + 1 :]
        if word in ("tools/train.py", "tools/test.py"):
            return [Path(word).stem, *words[index + 1 :]]
    return None


def get_anchors(page):
    titles = re.findall(r"(?m)^#+ (.+)", CODE_BLOCK.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@for_each_page
def test_manual_links_paths_and_config_names_exist(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", CODE_BLOCK.sub("", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in get_anchors(linked)
    for path in re.findall(r"(?<![\w/:.])(?:configs|tools|benchmarks)/[\w/]+\.(?:py|sh)", text):
        assert (ROOT / path).exists(), path
    for name in set(CONFIG_NAME.findall(text)):
        find_config(name)


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_speed_tables_match_results(page):
    text = page.read_text("utf-8")
    assert "<!-- results: " in text and report.update_tables(text) == text


@pytest.mark.parametrize("class_name", ["SwinTransformer", "CSWinTransformer", "Uformer"])
def test_backbone_arguments_are_documented(class_name):
    page, cls = (ROOT / "docs/backbones.md").read_text("utf-8"), getattr(mmwin, class_name)
    for name in inspect.signature(cls).parameters:
        assert f"`{name}`" in page and f" {name}: " in cls.__doc__, name


@for_each_page
def test_blocks_parse(page, monkeypatch):
    for subcommand in SUBCOMMANDS:
        monkeypatch.setattr(
            import_module(f"mmwin.cli.{subcommand}"), "run_command", lambda args: None
        )
    for block in iter_code_blocks(page):
        if block.language == "python":
            compile(block.code, page.name, "exec")
        elif block.language == "bash":
            for arguments in filter(None, map(get_mmwin_arguments, block.get_commands())):
                run_mmwin(arguments)


def run_mmwin(arguments):
    if arguments[0] == "train" and not {"--pretrained", "--load-from", "--help"} & set(arguments):
        arguments = [*arguments, "--pretrained", "none"]  # avoids a download
    try:
        main(arguments)
    except SystemExit as error:
        if isinstance(error.__context__, MissingPackageError):
            pytest.skip(str(error.__context__))
        assert not error.code, f"mmwin {shlex.join(arguments)} failed"


def shrink_config(cfg):
    """Keep the model and the pipelines, but on few and small images, with nothing to download."""
    for node in iter_dicts(cfg):
        sizes = node.keys() & {"scale", "crop_size", "size"} if "type" in node else ()
        node.update({key: (64, 64) for key in sizes if isinstance(node[key], tuple | list)})
        if "scales" in node and "Resize" in node["type"]:
            node["scales"] = [(64, 64)]
        node.update(dict.fromkeys(node.keys() & {"num", "max_per_img"}, 8))
        if isinstance(node.get("init_cfg"), dict) and "://" in str(node["init_cfg"]):
            node["init_cfg"] = None
    for split in launch.SPLITS:
        if loader := cfg.get(f"{split}_dataloader"):
            loader.update(num_workers=0, batch_size=min(2, loader.batch_size))
            get_dataset_config(loader)["indices"] = loader.batch_size
    if not cfg.get("train_cfg"):  # `mmwin test CHECKPOINT`
        return cfg
    cfg.train_cfg["max_epochs" if cfg.train_cfg.get("max_epochs") else "max_iters"] = 1
    cfg.param_scheduler = None
    cfg.default_hooks.checkpoint.update(save_best=None)
    return cfg


def read_last_checkpoint(directory):
    return Path(Path(directory, "last_checkpoint").read_text().strip())


def create_checkpoint_writer(config, write_data):
    def write(path):
        directory = path.with_suffix("")
        data_root = write_data(directory / "data")
        options = ["--cfg-options", "default_hooks.checkpoint.save_optimizer=False"]
        run_mmwin(
            ["train", config, "--data", str(data_root), "--work-dir", str(directory), *options]
        )
        read_last_checkpoint(directory).rename(path)

    return write


def create_official_weights_writer(case):
    file = ROOT / f"tests/reference/{case}.npz"
    return lambda path: torch.save({"model": Case.load(file).state_dict}, path)


def write_tiffs(root):
    import tifffile

    for index, file in enumerate(
        sorted(dataset_writers.write_mask_dataset(root).glob("images/*/*.png"))
    ):
        pixels = dataset_writers.create_image(index % 6)
        tifffile.imwrite(file.with_suffix(".tif"), np.dstack([pixels, pixels[..., 0]]))
        file.unlink()


SAMPLES = {
    "my_coco": dataset_writers.write_coco_dataset,
    "my_masks": dataset_writers.write_mask_dataset,
    "my_tiffs": write_tiffs,
    "my_classes": dataset_writers.write_class_dataset,
    "my_pairs": dataset_writers.write_pair_dataset,
    "photo.jpg": lambda path: dataset_writers.save_image(path, dataset_writers.create_image(0)),
    "photos": lambda path: [
        dataset_writers.save_image(path / f"{n}.jpg", dataset_writers.create_image(n))
        for n in range(3)
    ],
    "detector.pth": create_checkpoint_writer(
        "mask_rcnn_swin_t_coco", dataset_writers.write_coco_dataset
    ),
    "segmentor.pth": create_checkpoint_writer(
        "upernet_swin_t_ade20k", dataset_writers.write_mask_dataset
    ),
    "classifier.pth": create_checkpoint_writer(
        "cls_swin_t_in1k", dataset_writers.write_class_dataset
    ),
    "denoiser.pth": create_checkpoint_writer(
        "denoise_uformer_t_sidd", dataset_writers.write_pair_dataset
    ),
    "cswin_tiny_224.pth": create_official_weights_writer("cswin-t_cls_1x224x224"),
    "swin_tiny_patch4_window7_224.pth": create_official_weights_writer("swin-t_cls_1x224x224"),
}


@pytest.fixture(scope="module")
def sample_directory(tmp_path_factory):
    """The directory in which each sample is created once, for all pages."""
    directory = tmp_path_factory.mktemp("samples")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def page_directory(tmp_path, monkeypatch):
    train, build_test_runner = launch.train, launch.build_test_runner
    monkeypatch.setattr(
        launch, "train", lambda cfg, **options: train(shrink_config(cfg), **options)
    )
    monkeypatch.setattr(
        launch, "build_test_runner", lambda cfg: build_test_runner(shrink_config(cfg))
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    for name in ("configs", "tools"):
        Path(name).symlink_to(ROOT / name)
    yield
    shutil.rmtree(tmp_path)  # Checkpoints are large.


def provide_samples(text, sample_directory):
    """Link the sample files that `text` names into the current directory."""
    for name, write in SAMPLES.items():
        if re.search(rf"\b{re.escape(name)}\b", text) and not Path(name).exists():
            if not (sample_directory / name).exists():
                write(sample_directory / name)
            Path(name).symlink_to(sample_directory / name)
    for name in re.findall(r"work_dirs/[\w/]+\.pth", text):
        with suppress(FileExistsError, FileNotFoundError):
            os.link(read_last_checkpoint(Path(name).parent), name)


@pytest.mark.slow
@for_each_page
def test_blocks_run(page, page_directory, sample_directory):
    namespace = {}
    for block in filter(lambda block: block.is_runnable, iter_code_blocks(page)):
        if block.language == "python":
            provide_samples(block.code, sample_directory)
            if config := re.match(r"# (\w+\.py)\b", block.code):
                Path(config[1]).write_text(block.code, "utf-8")
                if "register_module" not in block.code:  # else a module beside a config
                    load_config(config[1])
            else:
                exec(compile(block.code, page.name, "exec"), namespace)
        for command in block.get_commands() if block.language == "bash" else []:
            provide_samples(command, sample_directory)
            if arguments := get_mmwin_arguments(command):
                run_mmwin(arguments)
            else:
                subprocess.run(command, shell=True, check=True, timeout=600)
