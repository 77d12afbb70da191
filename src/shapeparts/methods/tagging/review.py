"""What out-of-fold predictions say about the tags: which may be wrong, and which shapes to tag next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.supervision import HAS, UNKNOWN, compute_contradiction

MAX_SUGGESTION_COUNT = 10
MIN_SUSPECTED_PROBABILITY = 0.35
MIN_REVIEWED_TAG_COUNT = 20  # with fewer, the others do not predict a tag


class SuspectedTag(NamedTuple):
    name: str  # of the shape
    part: str
    has: bool  # as tagged
    probability: float  # of the opposite, as predicted without this tag


class TagReview(NamedTuple):
    suspected_tags: tuple[SuspectedTag, ...] = ()  # the most probable errors first
    tag_next: tuple[str, ...] = ()  # untagged shapes, the least certain first


def review_tags(names: Sequence[str], parts: Sequence[str], tags: np.ndarray, log_odds: np.ndarray) -> TagReview:
    """`tags` and their out-of-fold `log_odds` of has are (shapes, parts). An untagged shape may have NaN."""
    contradiction = compute_contradiction(log_odds, tags)
    has_enough_tags = (tags != UNKNOWN).sum(0) >= MIN_REVIEWED_TAG_COUNT
    probabilities = lazy_scipy.special.expit(contradiction)
    positions = np.argwhere(has_enough_tags & (probabilities > MIN_SUSPECTED_PROBABILITY))
    suspected_tags = tuple(
        SuspectedTag(names[n], parts[part], bool(tags[n, part] == HAS), float(probabilities[n, part]))
        for n, part in positions[np.argsort(-contradiction[*positions.T], kind="stable")]
    )
    margins = np.where(tags == UNKNOWN, np.abs(log_odds), np.inf).min(1)
    uncertain_indices = np.argsort(margins, kind="stable")[: min(MAX_SUGGESTION_COUNT, np.isfinite(margins).sum())]
    return TagReview(suspected_tags, tuple(names[n] for n in uncertain_indices))
