"""Progress reporting."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int], None]  # what is being done, how much is done, and of how much


def ignore_progress(stage: str, done: int, total: int) -> None:
    """The default `Progress`."""
