"""Determine whether a user's code can read the batches of a validation or test loop."""

from mmengine.runner import Runner

from mmwin.utils.library_code import is_library_code


def has_output_readers(runner: Runner, mode: str) -> bool:
    """Return whether a user's hook, loop or evaluator gets outputs in `mode`, "val" or "test"."""
    loop = getattr(runner, f"{mode}_loop")
    return _has_user_hooks(runner, f"after_{mode}_iter", "_after_iter") or not all(
        map(is_library_code, [type(loop), type(loop.evaluator)])
    )


def has_input_readers(runner: Runner, mode: str) -> bool:
    """Return whether a user's code gets the batches that the dataloader of `mode` yields."""
    return has_output_readers(runner, mode) or _has_user_hooks(
        runner, f"before_{mode}_iter", "_before_iter"
    )


def _has_user_hooks(runner: Runner, *names: str) -> bool:
    return not all(is_library_code(getattr(hook, name)) for hook in runner.hooks for name in names)
