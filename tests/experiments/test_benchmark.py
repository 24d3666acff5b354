"""`mmwin benchmark`, on tiny models."""

import csv
import io
from pathlib import Path

import pytest
import torch

from mmwin.cli import main
from mmwin.config import load_config
from mmwin.config.utils import iter_dicts
from mmwin.experiments import benchmark, timing
from mmwin.utils.model import get_input_channels
from mmwin.zoo.cost import build_meta_model, build_model, count_flops, count_parameters
from mmwin.zoo.synthetic_data import create_data_sample
from tests.utils import small_runs

CPU, SIZE = torch.device("cpu"), (64, 96)
SETTINGS = benchmark.BenchmarkSettings(CPU, SIZE, warmup_count=0, repeat_count=2)


@pytest.fixture(autouse=True)
def config_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("classifier.py").write_text(small_runs.CLASSIFIER_CONFIG)
    Path("detector.py").write_text(small_runs.DETECTOR_CONFIG)
    Path("segmentor.py").write_text(small_runs.SEGMENTOR_CONFIG)


def test_measure_allocation_peak_counts_simultaneous_tensors():
    def allocate():
        torch.cat([torch.empty(1000), torch.empty(500)])
        torch.empty(2000)

    assert timing.measure_allocation_peak(allocate, CPU) == 4 * 3000


def test_benchmark_reports_counts_and_excludes_warmup_from_timings(monkeypatch, capsys):
    seconds = iter([9, 0.1, 0.3, 9, 1, 3])
    monkeypatch.setattr(benchmark, "time_call", lambda step, _: (step(), next(seconds))[1])
    options = "--size 64 96 --batch-size 2 --warmup 1 --repeats 2 --device cpu --out speed.csv"
    main(["benchmark", "classifier.py", *options.split()])
    text = capsys.readouterr().out
    assert Path("speed.csv").read_text("utf-8") == text
    [row] = csv.DictReader(io.StringIO(text))
    model = build_meta_model(load_config("classifier.py"))
    expected = {
        "Parameters (M)": count_parameters(model) / 1e6,
        "FLOPs (G)": count_flops(model, SIZE) / 1e9,
        "Images/s": 10,
        "Images/s std": 10 * 0.5**0.5,
        "Step (ms)": 2000,
        "Step (ms) std": 1000 * 2**0.5,
    }
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected)
    weight_size = 4 * count_parameters(model) / 2**20
    # Training also holds the gradients and AdamW's two moments.
    assert weight_size < float(row["Memory (MiB)"]) < 4 * weight_size
    assert float(row["Training memory (MiB)"]) > 4 * weight_size


@pytest.mark.slow
def test_benchmark_times_the_mask_head_despite_random_weights(monkeypatch):
    cfg = load_config("detector.py")
    cfg.model.test_cfg.rcnn.score_thr = 0.5
    outputs = []
    monkeypatch.setattr(benchmark, "time_call", lambda step, _: outputs.append(step()) or 1.0)
    result = benchmark.benchmark_config(cfg, "detector", SETTINGS)
    assert result.errors == []
    assert outputs[0][0].pred_instances.masks.shape == (3, *SIZE)
    assert outputs[-1]["loss_mask"] > 0


@pytest.mark.slow
def test_benchmark_trains_upernet_on_two_images():
    result = benchmark.benchmark_config(load_config("segmentor.py"), "segmentor", SETTINGS)
    assert (result.inference.batch_size, result.training.batch_size) == (1, 2)


def test_count_flops_is_equal_on_cpu_and_meta_device():
    cfg = load_config("segmentor.py")
    count = count_flops(build_model(cfg, "cpu"), SIZE, create_data_sample(cfg, SIZE))
    assert count == count_flops(build_meta_model(cfg), SIZE) > 0


def test_get_input_channels_accounts_for_a_space_to_depth_stem():
    backbone = pytest.importorskip("mmdet.models").CSPDarknet(widen_factor=0.125)
    assert get_input_channels(backbone) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["dino_swin_t_coco", "mask2former_swin_t_coco", "mask2former_swin_t_ade20k"]
)
def test_benchmark_measures_query_models(name):
    cfg = load_config(name)
    cfg.model.backbone.update(embed_dims=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 1, 1))
    for node in iter_dicts(cfg.model):
        if isinstance(node.get("in_channels"), list | tuple):
            node["in_channels"] = [count // 12 for count in node["in_channels"]]
        limits = dict(num_layers=1, num_queries=10, max_per_img=5, max_per_image=5, num_points=16)
        limits |= dict(feedforward_channels=8, num_dn_queries=14)
        node.update({key: min(node[key], limit) for key, limit in limits.items() if key in node})
    result = benchmark.benchmark_config(cfg, name, SETTINGS)
    assert result.errors == []
    backbone = build_meta_model(cfg).backbone
    assert result.cost.parameter_count > count_parameters(backbone)
    assert result.cost.flops > 1e7 and len(result.training.seconds) == 2


def test_benchmark_keeps_other_results_if_one_measurement_fails(capsys):
    options = "--size 32 32 --warmup 0 --repeats 2 --cfg-options optim_wrapper=None"
    with pytest.raises(SystemExit, match="1"):
        main(["benchmark", "classifier.py", *options.split()])
    output = capsys.readouterr()
    assert "Images/s" in output.out and "Step" not in output.out
    assert "classifier, training: The config sets no optim_wrapper.optimizer" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.py", "missing.py is neither a file nor a shipped config"),
        ("classifier.py --repeats 1", "--repeats must be at least 2"),
        ("classifier.py --precision float16 --device cpu", "--precision float16 needs a CUDA"),
        ("classifier.py --out classifier.py", "classifier.py exists"),
    ],
)
def test_benchmark_rejects_invalid_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["benchmark", *arguments.split()])
    assert message in capsys.readouterr().err
