"""Compile a model per block, so that blocks with the same structure share one graph."""

import torch
from torch import nn

from mmwin.errors import MmwinError
from mmwin.models.layers.block import Block


def compile_blocks(model: nn.Module) -> None:
    """Apply `torch.compile` to each block in `model`, with dynamic image sizes."""
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    if not blocks:
        raise MmwinError(
            "compile_blocks (--compile) supports only mmwin's Swin, CSWin and Uformer. Disable it."
        )
    if torch.__version__ < "2.7":
        raise MmwinError(
            f"compile_blocks (--compile) needs PyTorch 2.7 or later, found {torch.__version__}. "
            "Upgrade PyTorch, or disable it."
        )
    from torch._dynamo import config as dynamo_config
    from torch.fx.experimental import _config as shape_config

    # The limit is per code object, and all blocks share one `forward`.
    dynamo_config.recompile_limit = max(dynamo_config.recompile_limit, 128)
    shape_config.use_duck_shape = False  # Do not specialize on H == W if the first input is square.
    for block in blocks:
        block.compile(dynamic=True)
