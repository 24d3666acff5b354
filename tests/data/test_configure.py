import pytest
import torch

from mmwin.errors import MmwinError
from tests.utils.dataset_writers import write_coco_dataset, write_mask_dataset


def test_fit_config_keeps_overrides(configure, data_root):
    overrides = {
        "optim_wrapper.optimizer.lr": 0.5,
        "train_cfg.val_interval": 5,
        "val_dataloader.dataset.indices": 2,
    }
    cfg = configure("mask_rcnn_swin_t_coco", write_coco_dataset(data_root), overrides, epochs=24)
    assert (cfg.optim_wrapper.optimizer.lr, cfg.train_cfg.val_interval) == (0.5, 5)
    assert cfg.val_dataloader.dataset.indices == 2


def test_fit_config_counts_the_configs_dataset_for_epochs(configure, data_root):
    dataset = configure(
        "mask_rcnn_swin_t_coco", write_coco_dataset(data_root)
    ).train_dataloader.dataset
    cfg = configure("mask_rcnn_swin_t_coco", None, {"train_dataloader.dataset": dataset}, epochs=4)
    assert cfg.param_scheduler[-1].milestones == [8, 11]  # of 4 epochs with 3 batches each
    with pytest.raises(MmwinError, match=r"instances_train2017.json.*--data"):
        configure(
            "mask_rcnn_swin_t_coco",
            None,
            {"train_dataloader.dataset.data_root": str(data_root)},
            epochs=4,
        )


def test_fit_config_rejects_upernet_batch_size_1_without_group_norm(configure, data_root):
    with pytest.raises(MmwinError, match=r"batch size 1.*`batch_size` to 2.*norm_cfg.type=GN"):
        configure("upernet_swin_t_ade20k", write_mask_dataset(data_root), batch_size=1)
    norm = "model.decode_head.norm_cfg"
    options = {f"{norm}.type": "GN", f"{norm}.num_groups": 32}
    head = configure("upernet_swin_t_ade20k", data_root, options, batch_size=1).model.decode_head
    from mmseg.registry import MODELS

    feature_maps = [torch.rand(1, channels, 2, 2) for channels in head.in_channels]
    assert MODELS.build({**head, "channels": 64}).train()(feature_maps).shape == (1, 4, 2, 2)
