"""`mmwin compare`, on logs in MMEngine's format and on real runs."""

import csv
import io
import json
from pathlib import Path

import pytest
from PIL import Image

from mmwin import train_model
from mmwin.cli import main
from mmwin.experiments.comparison import build_comparison_tables, load_run_groups
from mmwin.experiments.curves import draw_curves
from mmwin.experiments.run_logs import read_run_log
from tests.utils.small_runs import CLASSIFIER_CONFIG, write_color_dataset


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_log(name, scores, *, seed=0, first_epoch=1, timestamp="20260101_000000", **config):
    """Write the log of a run with 10 iterations per epoch and one score for each epoch."""
    directory = Path(name, timestamp, "vis_data")
    directory.mkdir(parents=True)
    config = (
        dict(
            model=dict(type="Model", depth=2),
            train_cfg=dict(max_epochs=3),
            train_dataloader=dict(ann_file=f"/home/{name}/mmwin_data/train.json"),
            randomness=dict(seed=seed),
            work_dir=name,
        )
        | config
    )
    (directory / "config.py").write_text("\n".join(f"{k} = {v!r}" for k, v in config.items()))
    with (directory / "scalars.json").open("w") as file:
        for epoch, score in enumerate(scores, first_epoch):
            training = dict(loss=1 / epoch, epoch=epoch, iter=10 * epoch, step=10 * epoch)
            validation = {"coco/bbox_mAP": score, "val_loss": score, "time": 1, "step": epoch}
            print(json.dumps(training), json.dumps(validation), sep="\n", file=file)
    return Path(name)


def run_compare(capsys, *arguments):
    capsys.readouterr()
    main(["compare", *arguments, "--format", "csv"])
    output = capsys.readouterr()
    return list(csv.DictReader(io.StringIO(output.out))), output.err


def test_compare_averages_seeds_and_lists_differing_settings(capsys):
    runs = [
        write_log("base_seed0", [0.1, 0.5, 0.3]),
        write_log("=deep", [0.2, 0.4], model=dict(type="Model", depth=4)),
        write_log("base_seed1", [0.1, 0.7, 0.7], seed=1),
    ]
    (base, deep), notes = run_compare(capsys, *runs, runs[0].resolve())
    assert list(base)[:4] == ["Run", "Seeds", "model.depth", "coco/bbox_mAP best"]
    assert list(base.values())[:3] == ["base", "0, 1", "2"]
    expected = [0.6, 0.02**0.5, 0.5, 0.08**0.5]
    assert [float(value) for value in list(base.values())[3:]] == pytest.approx(expected)
    assert list(deep.values()) == ["'=deep", "0", "4", "0.4", "", "0.4", ""]
    assert "=deep: the log ends at epoch 2 of 3." in notes and "base_seed" not in notes
    with Image.open("compare.png") as image:
        assert image.width == 1200  # two panels


def test_compare_minimizes_losses_and_skips_nan(capsys):
    run = write_log("run", [float("nan"), 0.2, 0.3])
    [row], _ = run_compare(capsys, run, "--metrics", "val_loss", "bbox_mAP")
    assert (row["val_loss best"], row["coco/bbox_mAP best"]) == ("0.2", "0.3")


def test_comparison_tables_show_only_the_type_of_an_added_module():
    head = dict(type="Head", width=8, loss=dict(type="Loss", weight=1))
    runs = [write_log("a", [1]), write_log("b", [1], model=dict(type="Model", depth=2, head=head))]
    [table] = build_comparison_tables(load_run_groups(runs), [])
    assert table.columns == ("Run", "Seeds", "model.head.type", "loss final")
    assert [row[2] for row in table.rows] == ["(unset)", "Head"]


def test_comparison_tables_move_many_settings_to_a_second_table():
    runs = [write_log(name, [1], options=dict.fromkeys("vwxyz", name)) for name in "ab"]
    metrics, settings = build_comparison_tables(load_run_groups(runs), [])
    assert metrics.columns == ("Run", "Seeds", "loss final")
    assert settings.rows == [[f"options.{key}", "a", "b"] for key in "vwxyz"]


def test_read_run_log_joins_resumptions_and_ignores_overwritten_runs():
    write_log("run", [9, 9, 9], timestamp="20260101_000000")
    write_log("run", [1, 8], timestamp="20260102_000000_2", load_from="initial.pth")
    resumed = dict(resume=True, load_from="epoch_1.pth")
    write_log("run", [2, 3], first_epoch=2, timestamp="20260102_000000_10", **resumed)
    with Path("run/20260102_000000_10/vis_data/scalars.json").open("a") as file:
        file.write('{"loss": 0.')  # as after SIGKILL
    run = read_run_log(Path("run"))
    assert run.get_curve("coco/bbox_mAP") == [(10, 1), (20, 2), (30, 3)]
    assert run.settings["load_from"] == "initial.pth"


def test_read_run_log_does_not_execute_the_config():
    run = write_log("run", [1])
    next(run.glob("*/vis_data/config.py")).write_text("name = open('created', 'w')")
    assert read_run_log(run).settings["name"] == "open('created', 'w')"
    assert not Path("created").exists()


def test_draw_curves_overlays_runs_and_keeps_names_as_text():
    runs = [write_log(r"_a$\b$", [1, 2]), write_log("c", [3, 4], option=1)]
    figure = draw_curves(load_run_groups(runs), ["coco/bbox_mAP"])
    figure.draw_without_rendering()
    assert [list(line.get_ydata()) for line in figure.axes[1].lines] == [[1, 2], [3, 4]]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [r"_a$\b$", "c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing", "missing is not a directory"),
        (".", "has no training log"),
        ("run --metrics mIoU", "--metrics has 'mIoU', which no run has logged"),
        ("run --plot curves.txt", "--plot is curves.txt"),
        ("run --plot mine.png", "mine.png exists"),
    ],
)
def test_compare_rejects_invalid_arguments(arguments, message, capsys):
    write_log("run", [1])
    Path("mine.png").touch()
    with pytest.raises(SystemExit, match="1"):
        main(["compare", *arguments.split()])
    output = capsys.readouterr()
    assert message in output.err and not output.out


@pytest.mark.slow
def test_compare_groups_real_runs_that_differ_in_seed_and_resumption(capsys):
    pytest.importorskip("mmpretrain")
    write_color_dataset(Path("colors"))
    Path("config.py").write_text(CLASSIFIER_CONFIG)
    options = dict(data="colors", pretrained="none", lr=1e-4)
    first = train_model("config.py", work_dir="run_1", seed=1, epochs=2, **options)
    train_model("config.py", work_dir="run_2", seed=2, epochs=2, **options)
    second = train_model(
        "config.py", work_dir="run_2", epochs=2, resume="run_2/epoch_1.pth", **options
    )
    [row], notes = run_compare(capsys, "run_1", "run_2")
    expected = (first.metrics["accuracy/top1"] + second.metrics["accuracy/top1"]) / 2
    assert float(row["accuracy/top1 best"]) == pytest.approx(expected)
    assert row["Seeds"] == "1, 2" and "the log ends" not in notes
