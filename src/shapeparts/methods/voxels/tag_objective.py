"""Training from tags: the schedule, and which terms of `tag_loss` apply to each cloud of a batch.

Priors first steer each positive shape's seeds. The resulting pseudo-labels are pasted onto negative shapes, and later
become targets themselves.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN, Supervision
from shapeparts.geometry.slabs import Slab
from shapeparts.methods.validation import count_tag_outcomes, split_validation_set
from shapeparts.methods.voxels import tag_loss
from shapeparts.methods.voxels.calibration import fit_calibration
from shapeparts.methods.voxels.estimator import compute_point_logits, compute_tag_features
from shapeparts.methods.voxels.location_prior import LocationPrior
from shapeparts.methods.voxels.probabilities import compute_sigmoid
from shapeparts.methods.voxels.pseudo_labels import PseudoLabelBank, ShapePart, build_hint_targets
from shapeparts.methods.voxels.tag_noise import FalseNegativeDetector
from shapeparts.methods.voxels.tag_sampler import ItemSampler, TagBatchSampler, TrainingItem
from shapeparts.methods.voxels.voxelizer import FEATURE_COUNT, Voxelizer
from shapeparts.nn.sparse.executor import Executor
from shapeparts.nn.sparse.network import SparseNetwork
from shapeparts.nn.sparse.trainer import Example, ExampleBuilder
from shapeparts.nn.wunet_config import WUNetConfig
from shapeparts.runtime.threads import map_in_threads

# With tags alone, a receptive field that covers the whole shape can mark any region. Hints remove that ambiguity.
SHALLOW_CONFIG = WUNetConfig(widths=(16, 16, 32), layer_counts=(1, 1, 1), unet_count=2)
DEEP_CONFIG = WUNetConfig(widths=(16, 16, 32, 32), layer_counts=(1, 1, 1, 1), unet_count=2)
# Steps for one tag. They grow sublinearly with the number of tags, which share features.
STEPS_PER_ROOT_SHAPE = 42
MIN_STEP_COUNT = 700
MAX_STEP_COUNT = 1400
VALIDATION_FRACTION = 0.1
# The early prior is the standardized sum of the standardized absence and the weighted location scores.
ABSENCE_WEIGHT = 1
LOCATION_WEIGHT = 15
PRIOR_LOGIT_SCALE = 2
# The late prior penalizes only clearly worse slabs, so that engines are also found on the tail.
LATE_LOCATION_WEIGHT = 15
LATE_DEFICIT_TOLERANCE = 0.2
INTERIM_CLASS_COUNT = 64  # shapes of each class for the calibration that only the validation score uses
MAX_INSPECTED_COUNT = 32  # positives that locate the learned part

# The schedule, in fractions of the steps.
HINTS_ONLY_END = 0.1
EARLY_PRIOR_END = 0.25
SELF_TRAINING_START = 0.5
VALIDATION_TIME = 0.75  # the validation shapes are scored, and then join the training set


class TagObjective:
    learning_rate = 5e-3

    def __init__(
        self, supervision: Supervision, voxelizer: Voxelizer, clouds: Sequence[np.ndarray], effort: float
    ) -> None:
        self._supervision = supervision
        self._voxelizer = voxelizer
        self._clouds = clouds
        self._part_count = len(supervision.parts)
        tagged_count = (supervision.tags != UNKNOWN).any(1).sum()
        step_count = np.clip(STEPS_PER_ROOT_SHAPE * tagged_count**0.5, MIN_STEP_COUNT, MAX_STEP_COUNT)
        self.step_count = max(4, int(effort * step_count * self._part_count**0.65))
        self._pseudo_labels = PseudoLabelBank(supervision.tags, clouds)
        self._hints = build_hint_targets(supervision, clouds)
        hinted_parts = {part for (_, part), hint in self._hints.items() if HAS in hint}
        # Without a common frame, the sign of each principal axis is arbitrary.
        mirror_mask = voxelizer.mirror_mask | voxelizer.any_orientation
        self._location_priors = {
            part: LocationPrior(clouds, tags, mirror_mask)
            for part, tags in enumerate(supervision.tags.T)
            if part not in hinted_parts
        }
        self._early_priors: dict[ShapePart, np.ndarray] = {}
        self._late_priors: dict[ShapePart, np.ndarray] = {}
        initial_step_counts = [
            self.step_count * (HINTS_ONLY_END if part in hinted_parts else EARLY_PRIOR_END)
            for part in range(self._part_count)
        ]
        self._sampler = TagBatchSampler(clouds, voxelizer, self._pseudo_labels, self._hints, initial_step_counts)
        self._validation_mask = split_validation_set(supervision, VALIDATION_FRACTION)
        self._detector = FalseNegativeDetector(*supervision.tags.shape)
        self._validation_step = int(VALIDATION_TIME * self.step_count)
        self._includes_validation_set: bool | None = None  # in the sampler
        self.network_config = SHALLOW_CONFIG if self._location_priors else DEEP_CONFIG
        self.validation_counts = np.zeros((self._part_count, 4), np.int64)  # from `count_tag_outcomes`
        self.state = {
            "pseudo_labels": self._pseudo_labels.values,
            "validation_counts": self.validation_counts,
            "class_means": self._detector.class_means,
            "excess_sums": self._detector.excess_sums,
        }

    def build_network(self) -> SparseNetwork:
        return SparseNetwork(FEATURE_COUNT, 2 * self._part_count, self.network_config)

    def start_step(self, executor: Executor, step: int) -> None:
        if step == self._validation_step:
            self._score_validation_set(executor)

    def list_examples(self, step: int) -> list[ExampleBuilder]:
        includes_validation_set = step >= self._validation_step
        if includes_validation_set != self._includes_validation_set:
            self._includes_validation_set = includes_validation_set
            self._sampler.set_training_shapes(self._supervision.tags, ~self._validation_mask | includes_validation_set)
        elapsed_fraction = step / self.step_count
        return [partial(self._build_example, elapsed_fraction, sample) for sample in self._sampler.list_samplers(step)]

    def fit_calibration(self, executor: Executor) -> np.ndarray:
        return fit_calibration(self._supervision, partial(self._compute_tag_features, executor))

    def find_alternative_regions(self, executor: Executor) -> dict[int, Slab]:
        """Return, by index of a part without hints, another region that predicts its tag about as well."""
        alternatives = {}
        for part, location_prior in self._location_priors.items():
            shape_indices = np.flatnonzero(self._supervision.tags[:, part] == HAS)
            clouds = [self._clouds[n] for n in subsample_by_stride(shape_indices, MAX_INSPECTED_COUNT)]
            compute_logits = partial(compute_point_logits, executor, self._voxelizer, views=range(1))
            view_logits = map_in_threads(compute_logits, clouds)
            probabilities = [compute_sigmoid(logits[0, :, part]) for logits in view_logits]
            if slab := location_prior.find_alternative(clouds, [p >= p.max() / 2 for p in probabilities]):
                alternatives[part] = slab
        return alternatives

    def _build_example(
        self,
        elapsed_fraction: float,
        sample_item: ItemSampler,
        rng: np.random.Generator,
    ) -> Example:
        item = sample_item(rng)
        cloud = self._voxelizer.voxelize_with_position_dropout(item.points, rng)
        key = item.shape_index, item.part
        prior = None
        if item.part in self._location_priors and self._supervision.tags[key] == HAS:
            get_prior = self._get_early_prior if elapsed_fraction < EARLY_PRIOR_END else self._get_late_prior
            prior = get_prior(key)[item.point_indices]

        def compute_loss_gradient(voxel_logits: np.ndarray) -> np.ndarray:
            channels = slice(item.part, None, self._part_count)
            logits = np.ascontiguousarray(voxel_logits[:, channels].T).take(cloud.point_voxel_indices, 1)
            probability = compute_sigmoid(logits)
            terms = self._list_terms(item, logits, probability, prior, elapsed_fraction)
            gradient = np.zeros(voxel_logits.shape, np.float32)
            gradient[:, channels] = tag_loss.compute_loss_gradient(probability, terms, cloud)
            return gradient

        return Example(cloud.voxels, compute_loss_gradient)

    def _list_terms(
        self,
        item: TrainingItem,
        logit_rows: np.ndarray,
        probability_rows: np.ndarray,
        prior: np.ndarray | None,
        elapsed_fraction: float,
    ) -> list[tag_loss.Term]:
        """Return the loss terms of one cloud, and update its pseudo-labels.

        The (2, points) rows are the part's and the evidence's. A positive has a `prior` unless hints mark the part.
        """
        logits, evidence_logits = logit_rows
        probability, evidence = probability_rows
        key = item.shape_index, item.part
        tag = self._supervision.tags[key]
        if item.pasted_mask is not None:
            is_trusted = self._detector.add_negative(key, logits[~item.pasted_mask])
            return [tag_loss.Term(1, item.pasted_mask)] if is_trusted else []
        if tag == LACKS:
            # Suspects still train the classifier, as many are only hard examples.
            terms = tag_loss.list_negative_terms(logits) if self._detector.add_negative(key, logits) else []
            return terms + tag_loss.list_evidence_terms(evidence_logits, LACKS)
        terms = []
        is_fully_hinted = False
        if key in self._hints:
            hint = self._hints[key][item.point_indices]
            terms = tag_loss.list_hint_terms(hint)
            is_fully_hinted = UNKNOWN not in hint
            probability = np.where(hint == UNKNOWN, probability, hint)
        if tag == UNKNOWN:
            return terms
        self._detector.add_positive(item.part, logits)
        self._pseudo_labels.update_points(key, item.point_indices, probability, evidence)
        if prior is not None:
            terms += self._list_unhinted_terms(item, *(logit_rows + prior))
            terms += tag_loss.list_low_prior_terms(prior) if elapsed_fraction < EARLY_PRIOR_END else []
        else:
            terms += tag_loss.list_evidence_terms(evidence_logits, HAS)
            if is_fully_hinted:
                return terms
            terms += tag_loss.list_hinted_positive_terms(logits)
        if elapsed_fraction >= SELF_TRAINING_START:
            terms += tag_loss.list_self_training_terms(self._pseudo_labels[key][item.point_indices])
        return terms

    def _list_unhinted_terms(
        self, item: TrainingItem, scores: np.ndarray, evidence_scores: np.ndarray
    ) -> list[tag_loss.Term]:
        """The scores are logits plus the prior, which thereby steers the top-k selections."""
        seed_indices = tag_loss.select_seeds(scores)
        near_mask = self._pseudo_labels.prune_components(
            (item.shape_index, item.part), item.point_indices[seed_indices]
        )
        return [
            *tag_loss.list_evidence_terms(evidence_scores, HAS),
            *tag_loss.list_growth_terms(seed_indices, near_mask[item.point_indices]),
        ]

    def _get_early_prior(self, key: ShapePart) -> np.ndarray:
        """Return a positive's (points,) prior. It depends on the data alone, so every seed starts in one region."""
        if key not in self._early_priors:
            shape_index, part = key
            points = self._clouds[shape_index]
            absence = _standardize_values(self._sampler.negative_pools[part].compute_absence(points))
            deficit = self._location_priors[part].compute_deficits(points).sum(0)
            prior = _standardize_values(ABSENCE_WEIGHT * absence - LOCATION_WEIGHT * deficit)
            self._early_priors[key] = PRIOR_LOGIT_SCALE * prior
        return self._early_priors[key]

    def _get_late_prior(self, key: ShapePart) -> np.ndarray:
        if key not in self._late_priors:
            shape_index, part = key
            deficits = self._location_priors[part].compute_deficits(self._clouds[shape_index])
            prior = -LATE_LOCATION_WEIGHT * (deficits - LATE_DEFICIT_TOLERANCE).clip(0).sum(0)
            self._late_priors[key] = prior.astype(np.float32)
        return self._late_priors[key]

    def _score_validation_set(self, executor: Executor) -> None:
        shape_indices = np.flatnonzero(self._validation_mask)
        if not len(shape_indices):
            return
        compute_features = partial(self._compute_tag_features, executor)
        calibration = fit_calibration(self._supervision, compute_features, ~self._validation_mask, INTERIM_CLASS_COUNT)
        log_odds = (calibration * compute_features(shape_indices)).sum(1)
        self.validation_counts[:] = count_tag_outcomes(self._supervision.tags[shape_indices], log_odds >= 0)

    def _compute_tag_features(self, executor: Executor, shape_indices: np.ndarray) -> np.ndarray:
        def compute_features(points: np.ndarray) -> np.ndarray:
            return compute_tag_features(compute_point_logits(executor, self._voxelizer, points, views=range(2)))

        return np.array(map_in_threads(compute_features, [self._clouds[n] for n in shape_indices]))


def _standardize_values(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean()) / (values.std() + 1e-6)).astype(np.float32)
