"""Contact sheets of segmentations and of layer activations."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from shapeparts.core.colors import get_part_colors
from shapeparts.geometry.pose.axes import estimate_up_axis
from shapeparts.inference.segmentation import Segmentation
from shapeparts.render.image_grid import TILE_SIZE, Tile, encode_png, render_image_grid
from shapeparts.render.raster import compute_view_matrix, rasterize_shape, render_shape
from shapeparts.runtime.threads import map_in_threads

CANDIDATE_AZIMUTHS = (35, 55, 125, 145, 215, 235, 305, 325)  # three-quarter views, in degrees
VISIBILITY_SHAPE_COUNT = 8
VISIBILITY_IMAGE_SIZE = 48


def render_contact_sheet(segmentations: Sequence[Segmentation], captions: Sequence[str]) -> bytes:
    """Return a PNG grid of `segmentations`, colored by part, from one camera in the canonical frame."""
    view_matrix = compute_view_matrix(*select_camera_angles(segmentations))

    def render_segmentation(segmentation: Segmentation) -> Image.Image:
        colors = get_part_colors(segmentation.label)
        return render_shape(segmentation.shape, colors, segmentation.turn @ view_matrix, TILE_SIZE)

    images = map_in_threads(render_segmentation, segmentations)
    tiles = [
        Tile(image, segmentation.shape.name, caption)
        for image, segmentation, caption in zip(images, segmentations, captions, strict=False)
    ]
    part_indices = {part: i for i, part in enumerate(segmentations[0].parts)}
    return encode_png(render_image_grid(tiles, part_indices))


def render_layer_sheet(segmentation: Segmentation, activations: Mapping[str, np.ndarray]) -> bytes:
    """Return a PNG grid of heatmaps: each layer's (element_count,) `activations`, then each part's probability."""
    from matplotlib import colormaps

    heatmaps = {name: (values - values.min()) / (np.ptp(values) + 1e-9) for name, values in activations.items()}
    for part, probabilities in zip(segmentation.parts, segmentation.probability.T, strict=True):
        heatmaps[f"Output: {part}"] = probabilities

    view_matrix = segmentation.turn @ compute_view_matrix(*select_camera_angles([segmentation]))
    tiles = []
    for title, values in heatmaps.items():
        # Both ends of the colormap are too dark to show shading.
        rgba_colors = colormaps["turbo"](0.05 + 0.9 * values, bytes=True)
        image = render_shape(segmentation.shape, rgba_colors[:, :3].copy(), view_matrix, TILE_SIZE)
        tiles.append(Tile(image, title))
    return encode_png(render_image_grid(tiles, {}, column_count=4))


def select_camera_angles(segmentations: Sequence[Segmentation]) -> tuple[int, int]:
    """Return the up axis, and the azimuth that maximizes part visibility, in the canonical frame."""
    up_axis = estimate_up_axis([segmentation.sample.points @ segmentation.turn for segmentation in segmentations])
    positives = [segmentation for segmentation in segmentations if segmentation.has.any()][:VISIBILITY_SHAPE_COUNT]

    def score_azimuth(azimuth: int) -> float:
        view_matrix = compute_view_matrix(up_axis, azimuth)
        return sum(_score_part_visibility(segmentation, view_matrix) for segmentation in positives)

    return up_axis, max(CANDIDATE_AZIMUTHS, key=score_azimuth)


def _score_part_visibility(segmentation: Segmentation, view_matrix: np.ndarray) -> float:
    """Sum the square roots of the parts' visible pixel counts, so that large parts do not dominate."""
    buffer = rasterize_shape(segmentation.shape, segmentation.turn @ view_matrix, VISIBILITY_IMAGE_SIZE)
    pixel_labels = segmentation.label[buffer.element_indices[buffer.element_indices >= 0]]
    part_pixel_counts = np.bincount(pixel_labels + 1)[1:]
    return np.sqrt(part_pixel_counts).sum()
