"""This process's position among the ranks of `torchrun`, which is known without importing PyTorch."""

import os

_worker_index = 0


def get_world_size() -> int:
    """Return the number of ranks, which is 1 outside `torchrun`."""
    return int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def get_rank() -> int:
    """Return the index of this process among all ranks."""
    return int(os.environ["RANK"]) if get_world_size() > 1 else 0


def get_local_rank() -> int:
    """Return the index of this process among the ranks, or among a cluster's workers, on this machine."""
    return int(os.environ["LOCAL_RANK"]) if get_world_size() > 1 else _worker_index


def set_worker_index(index: int) -> None:
    global _worker_index
    _worker_index = index
