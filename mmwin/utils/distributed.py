"""The rank and the process count of a distributed run, read from environment variables."""

import os

#: For each launcher, the variables that hold a process's rank and the number of processes.
LAUNCHERS = {
    "pytorch": ("RANK", "WORLD_SIZE"),
    "slurm": ("SLURM_PROCID", "SLURM_NTASKS"),
    "mpi": ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
}


def is_rank_zero() -> bool:
    """Return whether this process has rank 0, even before the process group is initialized."""
    ranks = (os.environ.get(rank) for rank, _ in LAUNCHERS.values())
    return next(filter(None, ranks), "0") == "0"


def get_process_count(launcher: str | None) -> int:
    return int(os.environ.get(LAUNCHERS[launcher][1], 1)) if launcher in LAUNCHERS else 1


def print_on_main_process(*lines: str) -> None:
    """Print `lines` on rank 0 only."""
    if lines and is_rank_zero():
        print("\n".join(lines), flush=True)
