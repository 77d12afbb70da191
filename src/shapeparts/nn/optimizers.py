"""Optimizers that update a PyTorch module's parameters as one vector, along the gradient averaged over the ranks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import accumulate

import torch
from torch import Tensor, nn

from shapeparts.nn import distributed, muon

MIN_MATRIX_SIZE = 32  # a linear layer with fewer rows or columns is an input or output layer


class Optimizer(ABC):
    """Makes the parameters views of one vector. `moments` (2, N) is the entire state that a checkpoint needs."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self._parameters = list(parameters)
        self._weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self._weights, self._parameters)
        self.moments = torch.zeros(2, len(self._weights))

    @abstractmethod
    def step(self, learning_rate: float, step_number: int, step_count: int) -> None:
        """Apply update `step_number` (from 1) of `step_count`, and clear the gradients."""

    def _pop_gradient(self) -> Tensor:
        """Return the (N,) gradient on the host, averaged over the ranks, and clear the parameters' gradients."""
        gradients = []
        for parameter in self._parameters:
            assert parameter.grad is not None
            gradients.append(parameter.grad.ravel())
            parameter.grad = None
        gradient = torch.cat(gradients).cpu()
        distributed.average_arrays([gradient.numpy()])
        return gradient


class Adam(Optimizer):
    """`torch.optim.Adam` with its default hyperparameters and a constant learning rate."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__(parameters)
        self.moments = self.moments.to(self._weights.device)
        self._optimizer = torch.optim.Adam([self._weights], fused=True)

    def step(self, learning_rate: float, step_number: int, step_count: int) -> None:
        device = self._weights.device
        self._weights.grad = self._pop_gradient().to(device)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        # The state is supplied at every step, so that restoring `moments` is enough to resume.
        self._optimizer.state[self._weights] = {
            "step": torch.tensor(step_number - 1.0).to(device),
            "exp_avg": self.moments[0],
            "exp_avg_sq": self.moments[1],
        }
        self._optimizer.step()


class Muon(Optimizer):
    """`muon.Muon`, whose matrices are the convolutions and the hidden layers."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__(parameters)
        stops = accumulate(parameter.numel() for parameter in self._parameters)
        matrices = [
            muon.Matrix(slice(stop - parameter.numel(), stop), parameter.shape[-1])
            for parameter, stop in zip(self._parameters, stops, strict=True)
            if _is_hidden_weight(parameter)
        ]
        self._host_weights = torch.empty(len(self._weights))
        self._optimizer = muon.Muon(self._host_weights.numpy(), matrices)
        self.moments = torch.from_numpy(self._optimizer.moments)

    def step(self, learning_rate: float, step_number: int, step_count: int) -> None:
        self._host_weights.copy_(self._weights)
        self._optimizer.step(self._pop_gradient().numpy(), learning_rate, step_number, step_count)
        self._weights.copy_(self._host_weights)


def _is_hidden_weight(parameter: nn.Parameter) -> bool:
    return parameter.ndim > 2 or (parameter.ndim == 2 and min(parameter.shape) >= MIN_MATRIX_SIZE)
