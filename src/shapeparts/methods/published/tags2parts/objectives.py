"""The paper's losses and schedules: two phases for tags, and one for labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shapeparts.core.supervision import HAS, UNKNOWN
from shapeparts.methods.published.tags2parts.config import Paper
from shapeparts.methods.published.tags2parts.grids import BATCH_SIZE, GridBatch
from shapeparts.nn import distributed
from shapeparts.nn.wunet import WUNet
from shapeparts.runtime.threads import split_into_batches

PHASE_ONE_ACCURACY = 0.95  # phase 1 ends once the training and the validation accuracy both exceed it
PHASE_ONE_MAX_EPOCHS = 100
UNPOOLED_EPOCHS = 50
EPOCHS_PER_KERNEL_SIZE = 10
LABEL_EPOCHS = 100

type Indices = Sequence[int] | np.ndarray


@dataclass(frozen=True)
class VoxelDataset:
    config: Paper
    shape_voxels: Sequence[np.ndarray]  # each shape's (voxels, 3) occupied coordinates
    targets: Sequence[np.ndarray]  # each shape's (parts,) tags or (voxels, parts) labels: HAS, LACKS or UNKNOWN
    train_indices: np.ndarray
    seed: int
    effort: float

    def scale_epoch_count(self, published_count: int) -> int:
        return max(1, round(published_count * self.effort))

    def build_batch(self, shape_indices: Indices, network: WUNet) -> GridBatch:
        return GridBatch([self.shape_voxels[n] for n in shape_indices], self.config, network)

    def stack_targets(self, shape_indices: Indices, like: Tensor) -> Tensor:
        """Return the targets' rows, with the dtype and device of `like`."""
        return torch.from_numpy(np.vstack([self.targets[n] for n in shape_indices])).to(like)


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the mean binary cross-entropy over the `targets` that are not UNKNOWN."""
    weights = (targets != UNKNOWN).to(logits)
    total = functional.binary_cross_entropy_with_logits(logits, targets.clamp(min=0), weights, reduction="sum")
    return total / weights.sum().clamp(min=1)


class EpochObjective[Network: nn.Module](ABC):
    """Visits the training shapes in a new random order in each epoch. The ranks divide each batch."""

    learning_rate = 1e-3

    def __init__(self, dataset: VoxelDataset, epoch_count: int) -> None:
        self.dataset = dataset
        self.steps_per_epoch = -(-len(dataset.train_indices) // (BATCH_SIZE * distributed.get_world_size()))
        self.step_count = epoch_count * self.steps_per_epoch
        self.state: dict[str, np.ndarray] = {}

    def run_training_step(self, network: Network, step: int, rng: np.random.Generator) -> None:
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.dataset.seed, epoch, 1]).permutation(self.dataset.train_indices)
        shape_indices = np.array_split(order, self.steps_per_epoch)[batch_index]
        rank_indices = shape_indices[distributed.get_rank() % len(shape_indices) :: distributed.get_world_size()]
        self.compute_loss(network, rank_indices, epoch).backward()

    @abstractmethod
    def compute_loss(self, network: Network, shape_indices: np.ndarray, epoch: int) -> Tensor: ...


class PhaseOneClassifier(nn.Module):
    """The U-Nets without their branches, and a linear layer from each channel's maximum to has and lacks."""

    def __init__(self, network: WUNet, tag_count: int) -> None:
        super().__init__()
        self.unets = network.unets
        self.head = nn.Linear(network.config.count_decoder_channels(0), 2 * tag_count)

    def forward(self, batch: GridBatch) -> Tensor:
        """Return the (shapes, tags) log odds of a two-way softmax."""
        positive_logits, negative_logits = self.head(batch.pool_features()).chunk(2, 1)
        return positive_logits - negative_logits


class PhaseOneObjective(EpochObjective[PhaseOneClassifier]):
    def __init__(self, dataset: VoxelDataset, wunet: WUNet) -> None:
        epoch_count = dataset.scale_epoch_count(PHASE_ONE_MAX_EPOCHS)
        super().__init__(dataset, epoch_count)
        self._wunet = wunet
        self._validation_indices = np.setdiff1d(np.arange(len(dataset.targets)), dataset.train_indices).tolist()
        self._epoch_counts = np.zeros((epoch_count, 2))  # correct predictions, and all predictions
        self.state = {"epoch_counts": self._epoch_counts}

    def run_training_step(self, network: PhaseOneClassifier, step: int, rng: np.random.Generator) -> None:
        super().run_training_step(network, step, rng)
        if (step + 1) % self.steps_per_epoch:
            return
        correct_count, total_count = self._epoch_counts[step // self.steps_per_epoch]
        has_converged = correct_count > PHASE_ONE_ACCURACY * total_count and self._passes_validation(network)
        if distributed.broadcast_integer(has_converged):
            self.step_count = step + 1

    def compute_loss(self, network: PhaseOneClassifier, shape_indices: np.ndarray, epoch: int) -> Tensor:
        log_odds = network(self.dataset.build_batch(shape_indices, self._wunet))
        self._epoch_counts[epoch] += self._count_correct(log_odds, shape_indices)
        return compute_cross_entropy(log_odds, self.dataset.stack_targets(shape_indices, log_odds))

    @torch.no_grad()
    def _passes_validation(self, network: PhaseOneClassifier) -> bool:
        counts = np.zeros(2)
        network.eval()
        for shape_indices in split_into_batches(self._validation_indices, BATCH_SIZE):
            counts += self._count_correct(network(self.dataset.build_batch(shape_indices, self._wunet)), shape_indices)
        network.train()
        correct_count, total_count = counts
        return not self._validation_indices or bool(correct_count > PHASE_ONE_ACCURACY * total_count)

    def _count_correct(self, log_odds: Tensor, shape_indices: Indices) -> tuple[int, int]:
        """Return the number of correctly predicted tags, and the number of known tags."""
        tags = self.dataset.stack_targets(shape_indices, log_odds)
        is_known = tags != UNKNOWN
        is_correct = (log_odds > 0) == (tags == HAS)
        return int(is_correct[is_known].sum()), int(is_known.sum())


class PhaseTwoObjective(EpochObjective[WUNet]):
    """Cross-entropy on each branch's pooled map. One tag has two branches, has and lacks; several have one each."""

    def __init__(self, dataset: VoxelDataset) -> None:
        self.kernel_sizes = [1] * dataset.scale_epoch_count(UNPOOLED_EPOCHS)  # for each epoch
        for exponent in range(1, dataset.config.pooling.bit_length()):
            self.kernel_sizes += [2**exponent] * dataset.scale_epoch_count(EPOCHS_PER_KERNEL_SIZE)
        super().__init__(dataset, len(self.kernel_sizes))

    def compute_loss(self, network: WUNet, shape_indices: np.ndarray, epoch: int) -> Tensor:
        batch = self.dataset.build_batch(shape_indices, network)
        scores = batch.pool_maps(batch.compute_logits().sigmoid(), self.kernel_sizes[epoch])
        targets = self.dataset.stack_targets(shape_indices, scores)
        if targets.shape[1] == 1:
            targets = torch.hstack([targets, 1 - targets])
        # Shrinking keeps the logit finite without zeroing the gradient, as clamping would.
        return compute_cross_entropy((scores * (1 - 2e-7) + 1e-7).logit(), targets)


class PerVoxelObjective(EpochObjective[WUNet]):
    def __init__(self, dataset: VoxelDataset) -> None:
        super().__init__(dataset, dataset.scale_epoch_count(LABEL_EPOCHS))

    def compute_loss(self, network: WUNet, shape_indices: np.ndarray, epoch: int) -> Tensor:
        logits = self.dataset.build_batch(shape_indices, network).compute_logits()
        return compute_cross_entropy(logits, self.dataset.stack_targets(shape_indices, logits))
