import pytest
import torch
import torch.nn.functional as F

losses = pytest.importorskip("mmseg.models.losses")


@pytest.mark.parametrize("ignored_row_count", [0, 3])
def test_cross_entropy_matches_pytorch_with_class_weights_and_ignored_pixels(ignored_row_count):
    torch.manual_seed(0)
    logits, labels, weights = torch.randn(2, 3, 5, 4), torch.randint(3, (2, 5, 4)), [1.0, 2.0, 5.0]
    labels[:, :ignored_row_count] = 255
    loss = losses.CrossEntropyLoss(class_weight=weights)(logits, labels, ignore_index=255)
    expected = F.cross_entropy(logits, labels, torch.tensor(weights), ignore_index=255)
    torch.testing.assert_close(loss, expected)
