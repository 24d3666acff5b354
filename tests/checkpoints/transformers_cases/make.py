"""Record tiny Swins of Hugging Face transformers, which is not a test dependency.

With transformers 5: USE_HUB_KERNELS=0 python -m tests.checkpoints.transformers_cases.make
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.torch
import torch
import transformers

from tests.reference.cases import loss, noise, sample, tensor_for

SIZES = dict(image_size=32, embed_dim=8, depths=[2, 2], num_heads=[1, 2], window_size=4)


def record_case(name, model, state, image_shape):
    image = noise("image", image_shape).requires_grad_()
    result = model.eval()(image)
    outputs = list(result.get("feature_maps") or [result.logits])
    meta = dict(
        description=f"transformers {transformers.__version__}, {type(model).__name__}",
        keys={key: list(tensor.shape) for key, tensor in state.items()},
        image_shape=image_shape,
        output_shapes=[list(output.shape) for output in outputs],
    )
    np.savez_compressed(
        Path(__file__).with_name(name),
        meta=json.dumps(meta),
        image_grad=sample(torch.autograd.grad(loss(outputs), image)[0]),
        **{f"output{i}": sample(output) for i, output in enumerate(outputs)},
    )


def fill_state_dict(state):
    return {key: tensor_for(key, tuple(tensor.shape)) for key, tensor in state.items()}


for model_type, architecture, options, shape in [
    ("classifier", transformers.SwinForImageClassification, dict(num_labels=5), (1, 3, 32, 32)),
    ("backbone", transformers.SwinBackbone, dict(out_indices=[1, 2]), (1, 3, 21, 27)),
]:
    model = architecture(transformers.SwinConfig(**SIZES, **options))
    model.load_state_dict(fill_state_dict(model.state_dict()))
    record_case(f"{model_type}_state_dict", model, model.state_dict(), shape)
    with TemporaryDirectory() as directory:  # save_pretrained writes the names of version 4.
        model.save_pretrained(directory)
        file = Path(directory, "model.safetensors")
        state = fill_state_dict(safetensors.torch.load_file(file))
        safetensors.torch.save_file(state, file, {"format": "pt"})
        record_case(f"{model_type}_saved", architecture.from_pretrained(directory), state, shape)
