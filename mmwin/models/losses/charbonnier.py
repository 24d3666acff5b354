"""The Charbonnier loss, which Uformer is trained with."""

from torch import Tensor, nn

from mmwin.registry import MODELS


@MODELS.register_module()
class CharbonnierLoss(nn.Module):
    """The mean of sqrt(difference² + eps²): an L1 loss that is differentiable at 0."""

    def __init__(self, eps: float = 1e-3) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        # eps² is subnormal in half precision.
        return ((output.float() - target).square() + self.eps**2).sqrt().mean()
