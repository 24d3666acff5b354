"""Compare two computations on their outputs and on every gradient."""

import torch
from torch.autograd import forward_ad, functional

TOLERANCE = 2e-5


def compute_relative_error(actual, expected):
    assert actual.shape == expected.shape
    expected = expected.detach().double()
    return float((actual.detach().double() - expected).norm() / expected.norm().clamp(min=1e-12))


def compute_outputs_and_gradients(outputs, leaves):
    """Return the outputs and the gradient of each named leaf tensor, for a seeded random loss."""
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    generator = torch.Generator().manual_seed(0)
    loss = sum(
        (out * torch.randn(out.shape, generator=generator).to(out.device)).sum() for out in outputs
    )
    leaves = {name: leaf for name, leaf in leaves.items() if leaf.requires_grad}
    for leaf in leaves.values():
        leaf.grad = None
    loss.backward()
    gradients = {name: leaf.grad for name, leaf in leaves.items()}
    return {f"output {i}": out for i, out in enumerate(outputs)} | gradients


def run_forward_backward(model, image, seed=0, owner=None):
    """Return the outputs of `model`, and the gradients of `image` and of the parameters.

    The parameters are those of `owner`, which defaults to `model`.
    """
    image = image.clone().requires_grad_()
    torch.manual_seed(seed)
    return compute_outputs_and_gradients(
        model(image), dict((owner or model).named_parameters(), image=image)
    )


def assert_results_close(actual, expected, tolerance=TOLERANCE):
    assert actual.keys() == expected.keys()
    errors = {name: compute_relative_error(actual[name], expected[name]) for name in expected}
    assert all(value < tolerance for value in errors.values()), sorted(
        errors.items(), key=lambda item: -item[1]
    )[:3]


def randomize_parameters(model, seed=0):
    """Set every parameter to random values large enough to affect the output. Return `model`."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        values = torch.randn(parameter.shape, generator=generator)
        if parameter.dim() == 1:
            values = 0.2 * values + name.endswith("weight")
        elif name.endswith("weight"):
            values /= values[0].numel() ** 0.5
        parameter.data.copy_(values)
    return model


def find_custom_functions(tensor):
    """Return the names of the Python autograd functions in the graph of `tensor`."""
    visited, stack = set(), [tensor.grad_fn]
    while stack:
        if (node := stack.pop()) and node not in visited:
            visited.add(node)
            stack += [parent for parent, _ in node.next_functions]
    return {
        node.name()
        for node in visited
        if isinstance(node, torch.autograd.function.BackwardCFunction)
    }


def _get_last_output(outputs):
    return outputs if torch.is_tensor(outputs) else outputs[-1]


def _compute_loss(outputs):
    return _get_last_output(outputs).flatten(1)[:, ::3].sin().sum()


def _flatten_tensors(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors if tensor is not None])


def compute_functional_call_gradients(model, x):
    weights = {k: (0.9 * p).detach().requires_grad_() for k, p in model.named_parameters()}
    _compute_loss(torch.func.functional_call(model, weights, (x,))).backward()
    return _flatten_tensors(weight.grad for weight in weights.values())


def compute_weight_hvp(model, x):
    weights = [p for p in model.parameters() if p.requires_grad]
    gradients = torch.autograd.grad(
        _compute_loss(model(x)), weights, create_graph=True, allow_unused=True
    )
    return _flatten_tensors(
        torch.autograd.grad(_flatten_tensors(gradients).square().sum(), weights, allow_unused=True)
    )


def compute_input_hvp(model, x):
    return functional.vhp(lambda x: _compute_loss(model(x)), x, x.flip(-1))[1]


def compute_double_backward_jvp(model, x):
    return functional.jvp(lambda x: _get_last_output(model(x)), x, x.flip(-1))[1]


def compute_forward_mode_jvp(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(
            _get_last_output(model(forward_ad.make_dual(x, x.flip(-1))))
        ).tangent


def compute_vectorized_jacobian(model, x):
    return functional.jacobian(
        lambda x: _get_last_output(model(x)).flatten()[:2], x, vectorize=True
    )


def compute_per_sample_gradients(model, x):
    return torch.func.vmap(torch.func.grad(lambda x: _compute_loss(model(x))))(torch.stack([x, -x]))


def compute_forward_over_reverse_hvp(model, x):
    return torch.func.jvp(torch.func.grad(lambda x: _compute_loss(model(x))), (x,), (x.flip(-1),))[
        1
    ]


DERIVATIVE_FUNCTIONS = [
    compute_functional_call_gradients,
    compute_weight_hvp,
    compute_input_hvp,
    compute_double_backward_jvp,
    compute_forward_mode_jvp,
    compute_vectorized_jacobian,
    compute_per_sample_gradients,
    compute_forward_over_reverse_hvp,
]
