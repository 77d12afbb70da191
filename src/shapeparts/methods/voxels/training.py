"""From examples to a trained voxel model."""

import numpy as np

from shapeparts.methods.training_set import TrainingSet
from shapeparts.methods.voxels.calibration import verdicts
from shapeparts.methods.voxels.estimator import VoxelModel
from shapeparts.methods.voxels.grid_selection import choose_framing
from shapeparts.methods.voxels.label_objective import LabelObjective
from shapeparts.methods.voxels.tag_objective import TagObjective
from shapeparts.nn.modules import build_seeded, limit_torch_threads
from shapeparts.nn.training import train_network
from shapeparts.runtime.progress import ProgressCallback


def train_voxels(
    examples: TrainingSet, *, seed: int, effort: float, any_orientation: bool, device: str, progress: ProgressCallback
) -> VoxelModel:
    kind = TagObjective if examples.supervision == "tags" else LabelObjective
    with limit_torch_threads():
        framing = choose_framing(examples, kind.voxels, any_orientation)
        lesson = kind(examples, framing, [framing.posed(sample.points) for sample in examples.samples], effort)
        net = build_seeded(lesson.network, seed, device)
        run = examples.fingerprint((seed, lesson.step_count, lesson.topology, framing, device))
        train_network(net, lesson, seed, run, progress)
        net.eval()
        judge = lesson.judge if isinstance(lesson, TagObjective) else None
        return VoxelModel(
            parts=examples.parts,
            supervision_kind=examples.supervision,
            held_out=verdicts(examples.parts, judge.counts) if judge else (),
            net=net,
            framing=framing,
            calibration=judge.calibration(net) if judge else np.empty((3, 0)),
        )
