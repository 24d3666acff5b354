import pytest

from mmwin.cli import main
from mmwin.config import get_shipped_configs


@pytest.fixture
def run_list(capsys):
    def run(*arguments):
        main(["list", *arguments])
        return capsys.readouterr().out

    return run


def find_config_names(text):
    return {line.split()[0] for line in text.splitlines() if line} & get_shipped_configs().keys()


def test_list_shows_every_config_with_published_result(run_list):
    text = run_list()
    assert find_config_names(text) == get_shipped_configs().keys()
    [row] = [line for line in text.splitlines() if line.startswith("mask_rcnn_cswin_t_coco")]
    assert row.split(maxsplit=2)[1:] == ["42M", "box AP 46.7, mask AP 42.2"]


def test_list_filters_by_partial_name(run_list):
    assert find_config_names(run_list("Faster")) == {
        "faster_rcnn_swin_t_coco",
        "faster_rcnn_cswin_t_coco",
    }


def test_list_counts_parameters_and_flops_of_named_config(run_list):
    pytest.importorskip("mmpretrain")
    lines = run_list("cls_swin_t_in1k").splitlines()
    assert lines[1:4] == [
        "Parameters  28.29M",
        "FLOPs       4.5G at 224×224",
        "Published   top-1 81.2, top-5 95.5; 28M parameters; 4.5G FLOPs at 224×224",
    ]
    assert "18.0G at 448×448" in run_list("cls_swin_t_in1k", "--size", "448", "448")


def test_list_counts_user_config_without_published_result(run_list, tmp_path):
    pytest.importorskip("mmpretrain")
    path = tmp_path / "cls_swin_t_in1k.py"
    path.write_text(
        '_base_ = "mmwin::swin/cls_swin_t_in1k.py"\nmodel = dict(head=dict(num_classes=10))'
    )
    text = run_list(path)
    assert f"{(28_288_354 - 990 * 769) / 1e6:.2f}M" in text
    assert "Published" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mask_rcnn_cswin_tiny_coco"], "Did you mean mask_rcnn_cswin_t_coco?"),
        (["cswin", "--size", "64", "64"], "full name"),
        (["cls_swin_t_in1k", "--size", "0", "64"], "at least 1"),
    ],
)
def test_list_rejects_invalid_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="1"):
        main(["list", *arguments])
    assert message in capsys.readouterr().err
