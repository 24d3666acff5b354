"""Make a data preprocessor's copies to a CUDA device asynchronous.

`non_blocking=True` alone is not enough. A dataloader does not pin the tensors inside data samples,
and the toolboxes swap color channels by indexing with a list, which is a blocking upload.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmwin.utils.device import upload_tensor


def enable_async_uploads(model: nn.Module) -> None:
    """Wrap the `forward` of each data preprocessor in `model`, whatever its class."""
    for module in model.modules():
        if isinstance(module, BaseDataPreprocessor) and "forward" not in vars(module):
            vars(module)["forward"] = partial(_run_preprocessor, module)


def _run_preprocessor(preprocessor: BaseDataPreprocessor, *args: Any, **kwargs: Any) -> Any:
    with _AsyncUploadMode():
        return type(preprocessor).forward(preprocessor, *args, **kwargs)


class _AsyncUploadMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.to and len(args) == 2 and kwargs.keys() <= {"non_blocking"}:
            if isinstance(args[1], torch.device):
                return upload_tensor(*args)
        elif func is Tensor.__getitem__ and args[0].is_cuda:
            tensor, index = args
            first_index, *other_indices = index if isinstance(index, tuple) and index else [index]
            if isinstance(first_index, list) and set(map(type, first_index)) == {int}:
                first_index = torch.tensor(first_index)
            if torch.is_tensor(first_index) and first_index.dtype == torch.int64:
                return tensor[(upload_tensor(first_index, tensor.device), *other_indices)]
        return func(*args, **kwargs)
