"""Compare the decoding of classification logits with mmpretrain."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine import DefaultScope

from mmwin.predict.backends.base import InferenceBackend
from mmwin.tasks import TASKS


@pytest.mark.parametrize("head_options", [{}, dict(thr=0.7), dict(topk=2)])
def test_decode_matches_multi_label_head(head_options):
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        head = pytest.importorskip("mmpretrain.models").MultiLabelClsHead(**head_options)
    logits = torch.tensor([[3.0, -1.0, 0.3, 4.0]])
    [expected] = head.predict((logits,))
    task, backend = TASKS["mmpretrain"], InferenceBackend()
    backend.task, backend.settings = (
        task,
        task.get_torch_adapter().get_settings(SimpleNamespace(head=head)),
    )
    actual = task.get_inferencer_class()(backend).decode(None, dict(logits=logits.numpy()))
    np.testing.assert_allclose(actual.scores, expected.pred_score, atol=1e-6)
    assert actual.labels.tolist() == expected.pred_label.tolist()
