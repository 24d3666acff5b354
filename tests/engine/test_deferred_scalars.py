"""Training with every scalar deferred, as on a GPU, against training that reads each at once."""

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.registry import HOOKS

from mmwin.engine import deferred_scalars, launch
from mmwin.errors import MmwinError
from tests.utils.linear_runs import assert_same_state, build_linear_config


@HOOKS.register_module(force=True)
class QueueLengthHook(Hook):
    """Records the queue's length, and makes the loss of `infinite_iteration` infinite."""

    def __init__(self, infinite_iteration=None):
        self.infinite_iteration, self.lengths = infinite_iteration, []

    def before_train(self, runner):
        train_step = runner.model.train_step

        def run_train_step(*args, **kwargs):
            self.lengths.append(len(runner.train_loop.scalar_queue.entries))
            loss = train_step(*args, **kwargs)["loss"]
            return dict(loss=loss / (runner.iter + 1 != self.infinite_iteration))

        runner.model.train_step = run_train_step


def test_deferred_scalars_give_same_log_and_weights(tmp_path, monkeypatch):
    options = {
        "optim_wrapper.clip_grad": dict(max_norm=1),
        "custom_hooks": [dict(type="EMAHook"), dict(type="QueueLengthHook")],
    }
    expected = launch.train(build_linear_config(tmp_path / "immediate", **options))
    monkeypatch.setattr(deferred_scalars, "is_deferrable", torch.is_tensor)
    actual = launch.train(build_linear_config(tmp_path / "deferred", **options))
    assert_same_state(tmp_path / "deferred", tmp_path / "immediate")
    assert type(actual.message_hub) is MessageHub
    for key, count in (("train/loss", 20), ("train/grad_norm", 10)):
        values, expected_values = (
            r.message_hub.get_scalar(key).data[0] for r in (actual, expected)
        )
        assert len(values) == count and values.tolist() == expected_values.tolist()
    [hook] = [hook for hook in actual.hooks if isinstance(hook, QueueLengthHook)]
    # Each iteration queues the loss twice, and every other one the gradient norm.
    assert hook.lengths[:6] == [0, 2, 5, 7, 10, 0]


@pytest.mark.parametrize("iteration", [6, 10])
def test_deferred_divergence_precedes_checkpoint(tmp_path, monkeypatch, iteration):
    monkeypatch.setattr(deferred_scalars, "is_deferrable", torch.is_tensor)
    hook = dict(type="QueueLengthHook", infinite_iteration=iteration)
    options = {"default_hooks.logger": None, "default_hooks.checkpoint.max_keep_ckpts": 1}
    with pytest.raises(MmwinError, match=f"loss is not finite at iteration {iteration}\\."):
        launch.train(build_linear_config(tmp_path, False, custom_hooks=[hook], **options))
    assert [path.name for path in tmp_path.glob("*.pth")] == ["iter_5.pth"]
