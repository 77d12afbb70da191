"""The seed determines the trained model, even if training is interrupted and resumed."""

import logging

import pytest

import shapeparts as sp
from shapeparts.nn import training
from shapeparts.nn.sparse import executor
from shapeparts.runtime import threads


def interrupt_near_last_step(stage, completed, total):
    if stage == "Training" and completed == total - 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("supervision_kind", "method"), [("tags", "voxels"), ("labels", "voxels"), ("labels", "patches")]
)
def test_seed_determines_model_across_interruption(few_chairs, supervision_kind, method, monkeypatch, caplog):
    supervision = {supervision_kind: getattr(few_chairs, supervision_kind)}

    def train_model(**options):
        return sp.train(few_chairs.shapes, method=method, effort=0.02, device="cpu", **supervision, **options)

    expected_model = train_model()
    assert train_model(seed=1).serialize() != expected_model.serialize()

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train_model(progress=interrupt_near_last_step)
    with caplog.at_level(logging.INFO):
        resumed_model = train_model()
    assert "Resuming from step" in caplog.text
    assert resumed_model.serialize() == expected_model.serialize()


@pytest.mark.parametrize("supervision_kind", ["tags", "labels"])
def test_voxel_model_is_independent_of_thread_count(few_chairs, supervision_kind, monkeypatch):
    def train_model(thread_count):
        for module in executor, threads:
            monkeypatch.setattr(module, "get_thread_count", lambda: thread_count)
        supervision = {supervision_kind: getattr(few_chairs, supervision_kind)}
        return sp.train(few_chairs.shapes, method="voxels", effort=0.02, device="cpu", **supervision).serialize()

    assert train_model(1) == train_model(3) == train_model(16)
