import numpy as np
import pytest
import torch
from torch import nn

from shapeparts.nn import training
from shapeparts.nn.module_training import train_network
from shapeparts.nn.optimizers import Adam, Muon
from shapeparts.runtime.progress import ignore_progress


class RegressionObjective:
    """Regression on random batches, with a target that depends on state accumulated over the steps."""

    learning_rate = 0.01
    step_count = 8

    def __init__(self, interrupt_step=None):
        self.interrupt_step = interrupt_step
        self.state = {"target": np.zeros(1, np.float32)}
        self.executed_steps = []

    def run_training_step(self, network, step, rng):
        if step == self.interrupt_step:
            raise KeyboardInterrupt
        self.executed_steps.append(step)
        self.state["target"] += rng.random()
        outputs = network(torch.from_numpy(rng.random((4, 32), np.float32)))
        (outputs - self.state["target"].item()).square().mean().backward()


def build_regressor():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.Linear(32, 1))


def train_regressor(objective, optimizer_class=Muon):
    network = build_regressor()
    train_network(network, objective, 0, "run", ignore_progress, optimizer_class)
    return network.state_dict()


@pytest.fixture
def checkpoint_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPEPARTS_CACHE", str(tmp_path))
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_RATIO", 0)
    return training.get_cache_directory() / "checkpoints"


@pytest.mark.parametrize("optimizer_class", [Adam, Muon])
def test_resumed_run_produces_identical_model(optimizer_class, checkpoint_directory):
    expected_state = train_regressor(RegressionObjective(), optimizer_class)
    with pytest.raises(KeyboardInterrupt):
        train_regressor(RegressionObjective(interrupt_step=5), optimizer_class)
    assert len(list(checkpoint_directory.iterdir())) == 1
    objective = RegressionObjective()
    torch.testing.assert_close(train_regressor(objective, optimizer_class), expected_state, atol=0, rtol=0)
    assert objective.executed_steps == [5, 6, 7]
    assert not list(checkpoint_directory.iterdir())


@pytest.mark.parametrize("problem", ["corrupt_file", "different_keys"])
def test_unusable_checkpoint_restarts_training(problem, checkpoint_directory):
    with pytest.raises(KeyboardInterrupt):
        train_regressor(RegressionObjective(interrupt_step=5))
    objective = RegressionObjective()
    if problem == "corrupt_file":
        next(checkpoint_directory.iterdir()).write_bytes(b"corrupt")
    else:
        objective.state["extra"] = np.zeros(1)
    train_regressor(objective)
    assert objective.executed_steps == list(range(8))


def test_adam_matches_torch_adam_on_separate_parameters():
    parameters = [nn.Parameter(torch.arange(5.0)), nn.Parameter(torch.ones(2, 3))]
    expected_parameters = [nn.Parameter(parameter.detach().clone()) for parameter in parameters]
    optimizer = Adam(parameters)
    reference = torch.optim.Adam(expected_parameters, 0.1)
    for step_number in range(1, 6):
        reference.zero_grad()
        sum(parameter.sin().sum() for parameter in parameters + expected_parameters).backward()
        optimizer.step(0.1, step_number, 5)
        reference.step()
    torch.testing.assert_close(parameters, expected_parameters)


def test_muon_updates_vectors_like_adamw_with_trapezoidal_schedule():
    vector = nn.Parameter(torch.arange(5.0))
    matrix = nn.Parameter(torch.ones(32, 32))
    expected_vector = nn.Parameter(torch.arange(5.0))
    optimizer = Muon([vector, matrix])
    reference = torch.optim.AdamW([expected_vector], betas=(0.9, 0.99), weight_decay=0.05)
    rate_factors = [0.04, 0.54, *[1] * 5, *np.arange(13, 0, -1) / 14]
    for step_number, rate_factor in enumerate(rate_factors, 1):
        reference.zero_grad()
        (vector.sin().sum() + matrix.sum() + expected_vector.sin().sum()).backward()
        optimizer.step(0.1, step_number, len(rate_factors))
        reference.param_groups[0]["lr"] = 0.1 * float(rate_factor)
        reference.step()
    torch.testing.assert_close(vector, expected_vector)


@pytest.mark.parametrize("shape", [(3, 3, 3, 4, 8), (32, 128)])
def test_muon_update_is_polar_factor_of_nesterov_momentum(shape):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.zeros(shape))
    optimizer = Muon([weight])
    gradients = torch.randn(2, *shape)
    for step_number, learning_rate, gradient in zip((2, 3), (0, 1), gradients, strict=True):
        weight.grad = gradient
        optimizer.step(learning_rate, step_number, 10)
    momentum = 0.09 * gradients[0] + 0.1 * gradients[1]
    nesterov_momentum = (0.1 * gradients[1] + 0.9 * momentum).view(-1, shape[-1])
    u, _, vh = torch.linalg.svd(nesterov_momentum, full_matrices=False)
    expected = -0.2 * len(nesterov_momentum) ** 0.5 * u @ vh
    torch.testing.assert_close(weight.detach().view_as(expected), expected, atol=5e-3, rtol=0)
