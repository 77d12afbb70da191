"""Absorbing predicted segments that are far smaller than any of their class in the examples."""

from collections.abc import Sequence

import numpy as np

from shapeparts.features.regions.hierarchy import build_membership_matrix
from shapeparts.features.regions.layout import RegionLayout
from shapeparts.geometry.connected_components import label_connected_components

SIZE_QUANTILE = 0.1  # of a class's labeled area, by the size of its segment
RELATIVE_AREA_PER_EXAMPLE = 0.05  # of that size; more examples bound it more reliably
MAX_RELATIVE_AREA = 0.5
MIN_CONTACT_FRACTION = 0.02  # of the smaller region's area


def fit_min_segment_areas(examples: Sequence[tuple[RegionLayout, np.ndarray]]) -> np.ndarray:
    """Return each class's smallest plausible segment area, from layouts and their (R, classes) labeled areas."""
    min_areas = np.full(examples[0][1].shape[1], np.inf)
    for layout, class_areas in examples:
        labels = np.where(class_areas.any(1), class_areas.argmax(1), -1)
        segment_indices = label_segments(layout, labels)
        segment_areas = np.bincount(segment_indices, layout.areas)[segment_indices]
        for label in np.unique(labels[labels >= 0]):
            mask = labels == label
            size = np.quantile(segment_areas[mask], SIZE_QUANTILE, weights=layout.areas[mask], method="inverted_cdf")
            min_areas[label] = min(min_areas[label], size)
    return np.nan_to_num(min_areas, posinf=0) * min(MAX_RELATIVE_AREA, RELATIVE_AREA_PER_EXAMPLE * len(examples))


def absorb_fragments(layout: RegionLayout, logits: np.ndarray, min_areas: np.ndarray) -> np.ndarray:
    """Return the (R, classes) `logits`, in which each fragment has the mean of the regions that it touches.

    A class's fragments are its smallest segments, while their total is under its entry in `min_areas`. Many small
    segments, such as the keys of a keyboard, therefore stay.
    """
    labels = logits.argmax(1)
    segment_indices = label_segments(layout, labels)
    areas = np.bincount(segment_indices, layout.areas)
    segment_labels = np.empty(len(areas), int)
    segment_labels[segment_indices] = labels
    order = np.argsort(areas)
    cumulative_areas = (np.eye(len(min_areas))[segment_labels[order]] * areas[order, None]).cumsum(0)
    # Segments of about one size share a fate, so the total includes those that are up to twice as large.
    totals = cumulative_areas[areas[order].searchsorted(2 * areas, "right") - 1, segment_labels]
    is_fragment = (totals < min_areas[segment_labels])[segment_indices]

    sums = (
        build_membership_matrix(segment_indices)
        @ layout.contacts
        @ (np.c_[logits, np.ones(len(logits))] * ~is_fragment[:, None])
    )
    weights = sums[segment_indices, -1:]
    return np.where(is_fragment[:, None] & (weights > 0), sums[segment_indices, :-1] / (weights + 1e-300), logits)


def label_segments(layout: RegionLayout, labels: np.ndarray) -> np.ndarray:
    """Return the (R,) indices of the connected sets of regions that have equal `labels`."""
    contact_pairs = layout.contact_pairs.T
    is_touching = layout.contact_weights > MIN_CONTACT_FRACTION * layout.areas[contact_pairs].min(1)
    pairs = np.r_[layout.border_pairs, contact_pairs[is_touching]]
    return label_connected_components(len(labels), pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]])
