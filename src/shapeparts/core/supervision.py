"""What the user states about the training shapes: tags for shapes, and labels for their elements."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

# The values of a tag. UNKNOWN is also the label of an unlabeled element.
HAS = 1
LACKS = 0
UNKNOWN = -1
OTHER = -2  # the label of an element that belongs to none of the parts

type SupervisionKind = Literal["tags", "labels"]


@dataclass(frozen=True)
class Supervision:
    """Tags and partial labels for N shapes and P parts.

    With kind "tags" there is a background class, parts may overlap, and any labels are hints.
    With kind "labels" the parts partition each shape, and `tags` only records which parts each shape's labels name.
    With `has_background_class`, the last of those parts is the background. To an estimator it is like any other.
    """

    kind: SupervisionKind
    parts: tuple[str, ...]
    tags: np.ndarray  # (N, P) int8: HAS, LACKS or UNKNOWN
    labels: dict[int, np.ndarray]  # by shape index: (points,) a part index, OTHER or UNKNOWN
    class_weights: np.ndarray | float = 1  # (2P,) inverse sampling rate of each class of `compute_class_mask`
    has_background_class: bool = False
    holdout_mask: np.ndarray | bool = True  # (N,) the shapes that may be held out to estimate accuracy

    @property
    def labeled_mask(self) -> np.ndarray:
        """(N,) whether each shape has labels."""
        return np.isin(np.arange(len(self.tags)), list(self.labels))

    @property
    def supervised_mask(self) -> np.ndarray:
        """(N,) whether each shape has a tag or labels."""
        return (self.tags != UNKNOWN).any(1) | self.labeled_mask

    @property
    def foreground_parts(self) -> tuple[str, ...]:
        return self.parts[:-1] if self.has_background_class else self.parts


def compute_class_mask(tags: np.ndarray) -> np.ndarray:
    """Return the (N, 2P) membership of the (N, P) `tags`: the P positive classes, then the P negative ones."""
    return np.c_[tags == HAS, tags == LACKS]


def compute_contradiction(log_odds: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """Return the log odds of the opposite of each tag, given the `log_odds` of HAS; -inf for an UNKNOWN tag."""
    return np.select([tags == HAS, tags == LACKS], [-log_odds, log_odds], -np.inf)
