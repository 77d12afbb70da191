"""The contact sheet that `train` writes beside a model."""

import logging
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.geometry.sampling import interpolate_to_elements
from shapeparts.inference.model import Model
from shapeparts.inference.runner import ShapeRequest, run_batches
from shapeparts.inference.segmentation import BACKGROUND, Segmentation
from shapeparts.tasks.figures import Preview, create_preview, render_contact_sheet
from shapeparts.tasks.training_files import TrainingFiles

logger = logging.getLogger(__name__)

PREVIEW_SHAPE_COUNT = 32
UNLABELED_PREVIEW_COUNT = 5
ALTERNATIVE_PREVIEW_COUNT = 8


def render_training_preview(model: Model, files: TrainingFiles, tags: np.ndarray) -> bytes:
    """Return a PNG of the results on random training shapes: positives, a few negatives, then untagged shapes.

    A region model reproduces its few examples, so unlabeled shapes come first. Where another region predicts a tag as
    well as the learned one, a last row shows both.
    """
    negative_indices = _interleave_classes(tags == LACKS)[: PREVIEW_SHAPE_COUNT // 4]
    positive_indices = _interleave_classes(tags == HAS)[: PREVIEW_SHAPE_COUNT - len(negative_indices)]
    names = list(files.shape_paths)
    tagged_indices = positive_indices + negative_indices
    untagged_indices = _interleave_classes((tags == UNKNOWN).all(1, keepdims=True))
    shape_indices = {names[n]: n for n in [*tagged_indices, *untagged_indices][:PREVIEW_SHAPE_COUNT]}
    unlabeled_paths = list(files.unlabeled_paths.items())[:UNLABELED_PREVIEW_COUNT] if model.label_next else []
    requests = [ShapeRequest(name, path) for name, path in unlabeled_paths]
    requests += [ShapeRequest(name, files.shape_paths[name]) for name in shape_indices]
    tagged_names = shape_indices if model.supervision_kind == "tags" else {}
    previews = []
    for responses in run_batches(model, requests, len(requests), _create_preview_with_tags):
        for request, output, _ in responses:
            if isinstance(output, InputError):
                logger.warning("%s", output)
                continue
            preview, predicted_tags = output
            contradicting_tags = np.where(predicted_tags, LACKS, HAS)
            if request.name in tagged_names and (tags[shape_indices[request.name]] == contradicting_tags).any():
                preview = preview._replace(caption=f"{preview.caption}  ≠ tags")
            previews.append(preview)
    if not previews:
        raise InputError("The model was saved, but it cannot segment the shapes that were sampled for its preview.")
    alternative_names = [f"{model.parts[part]} (alternative)" for part in model.estimator.alternative_regions]
    previews += _list_alternative_previews(model, files, tags)
    return render_contact_sheet(previews, [*model.parts, *alternative_names])


def _list_alternative_previews(model: Model, files: TrainingFiles, tags: np.ndarray) -> list[Preview]:
    shape_paths = list(files.shape_paths.items())
    shape_indices = _interleave_classes(tags[:, list(model.estimator.alternative_regions)] == HAS)
    requests = [ShapeRequest(*shape_paths[n]) for n in shape_indices[:ALTERNATIVE_PREVIEW_COUNT]]
    batches = run_batches(model, requests, len(requests), _create_alternative_preview)
    return [output for responses in batches for _, output, _ in responses if not isinstance(output, InputError)]


def _create_alternative_preview(model: Model, request: ShapeRequest, segmentation: Segmentation) -> Preview:
    """Give the background within each alternative region a label of its own, after those of the parts."""
    points = segmentation.sample.points @ segmentation.rotation
    labels = segmentation.label.copy()
    for label, (part, slab) in enumerate(model.estimator.alternative_regions.items(), len(model.parts)):
        point_mask = slab.test_points(points)[:, None].astype(np.float32)
        in_slab = interpolate_to_elements(segmentation.shape, segmentation.sample, point_mask)[:, 0] > 0.5
        labels[in_slab & (labels == BACKGROUND) & segmentation.has[part]] = label
    return create_preview(replace(segmentation, label=labels))._replace(caption="both candidates")


def _create_preview_with_tags(
    model: Model, request: ShapeRequest, segmentation: Segmentation
) -> tuple[Preview, np.ndarray]:
    return create_preview(segmentation), segmentation.has


def _interleave_classes(class_mask: np.ndarray) -> list[int]:
    """Return distinct random row indices of the (N, C) `class_mask`, taking one from each class in rotation."""
    order = np.random.default_rng(0).permutation(len(class_mask))
    class_members = [order[column[order]][:PREVIEW_SHAPE_COUNT].tolist() for column in class_mask.T]
    return list(dict.fromkeys(n for group in zip_longest(*class_members) for n in group if n is not None))
