import pytest
import torch

from mmwin.models.losses.charbonnier import CharbonnierLoss


def test_charbonnier_loss_matches_its_formula():
    output, target = torch.tensor([0.0, 0.003]), torch.zeros(2)
    assert CharbonnierLoss(eps=0.004)(output, target) == pytest.approx((0.004 + 0.005) / 2)
    assert CharbonnierLoss()(target.half(), target.half()) == pytest.approx(1e-3)
