"""A config that trains in milliseconds, with dropout, batch norm, accumulation and an EMA."""

import torch
from mmengine import Config
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.registry import DATASETS, METRICS, MODELS
from torch import nn

from mmwin.compat import unpickling
from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint


@DATASETS.register_module(force=True)
class LinearDataset(torch.utils.data.Dataset):
    load_count = 0

    def __init__(self, size=10):
        self.points = torch.randn(size, 4, generator=torch.Generator().manual_seed(0))
        self.metainfo = {}

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        LinearDataset.load_count += 1
        return dict(inputs=self.points[index], targets=self.points[index].sum())


@MODELS.register_module(force=True)
class LinearModel(BaseModel):
    def __init__(self, width=8):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, width, bias=False),
            nn.BatchNorm1d(width),
            nn.Dropout(0.3),
            nn.Linear(width, 1),
        )

    def forward(self, inputs, targets, mode):
        errors = (self.layers(torch.stack(inputs))[:, 0] - torch.stack(targets)) ** 2
        return dict(loss=errors.mean()) if mode == "loss" else [dict(error=e) for e in errors]


@METRICS.register_module(force=True)
class SquaredErrorMetric(BaseMetric):
    default_prefix = "linear"

    def process(self, data_batch, data_samples):
        self.results += [float(sample["error"]) for sample in data_samples]

    def compute_metrics(self, results):
        return dict(error=sum(results) / len(results))


def build_linear_config(work_dir, by_epoch=True, **overrides):
    """Return a config of 20 iterations in 4 epochs, with a checkpoint and validation per epoch."""
    interval = 1 if by_epoch else 5
    length = dict(max_epochs=4) if by_epoch else dict(max_iters=20)
    loader = dict(
        batch_size=2, dataset=dict(type="LinearDataset"), sampler=dict(type="DefaultSampler")
    )
    cfg = Config(
        dict(
            work_dir=str(work_dir),
            model=dict(type="LinearModel"),
            train_dataloader=dict(loader),
            val_dataloader=dict(loader),
            train_cfg=dict(by_epoch=by_epoch, val_interval=interval, **length),
            val_cfg=dict(),
            val_evaluator=dict(type="SquaredErrorMetric"),
            optim_wrapper=dict(
                optimizer=dict(type="AdamW", lr=0.05, weight_decay=0.1),
                paramwise_cfg=dict(norm_decay_mult=0),
                accumulative_counts=2,
            ),
            param_scheduler=[
                dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=8),
                dict(type="MultiStepLR", by_epoch=by_epoch, milestones=[3 * interval]),
            ],
            default_hooks=dict(
                checkpoint=dict(type="CheckpointHook", by_epoch=by_epoch, interval=interval),
                curves=None,
            ),
            custom_hooks=[dict(type="EMAHook", momentum=0.1)],
            log_processor=dict(by_epoch=by_epoch),
            log_level="ERROR",
            randomness=dict(seed=3),
        )
    )
    cfg.merge_from_dict(overrides)
    return cfg


def assert_same_state(work_dir, expected_work_dir):
    """Assert that two runs ended with bit-identical weights, EMA weights and optimizer state."""
    actual, expected = (
        unpickling.load(find_last_checkpoint(run)) for run in (work_dir, expected_work_dir)
    )
    for checkpoint in (actual, expected):
        checkpoint["moments"] = checkpoint["optimizer"]["state"]
    for key in ("state_dict", "ema_state_dict", "moments"):
        torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
