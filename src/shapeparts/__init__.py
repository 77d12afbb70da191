"""Find the parts of 3D shapes from tags, or from a few labelled examples."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import draw_layers, load_model, train
    from .batch import evaluate, segment
    from .errors import InputError
    from .formats.shapes import load
    from .model import Model
    from .poses import label_poses
    from .segmentation import Segmentation
    from .shape import Shape
    from .voxels.paper.settings import Paper

__all__ = [
    "InputError",
    "Model",
    "Paper",
    "Segmentation",
    "Shape",
    "draw_layers",
    "evaluate",
    "label_poses",
    "load",
    "load_model",
    "segment",
    "train",
]
_HOMES = "errors", "shape", "formats.shapes", "segmentation", "model", "poses", "batch", "api"


def __getattr__(name: str) -> object:
    """Import on first use: PyTorch and Numba take a second, which `--help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f".{home}", __name__) for home in _HOMES)
    return next(vars(module)[name] for module in modules if name in vars(module))


def __dir__() -> list[str]:
    return __all__
