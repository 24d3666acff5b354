"""Let MMEngine load its checkpoints, which `torch.load` rejects by default from PyTorch 2.6."""

from types import ModuleType


def apply_patch(checkpoint: ModuleType) -> None:
    from mmwin.compat import unpickling

    if unpickling.HAS_SAFE_LOADER:
        unpickling.allow_globals()
