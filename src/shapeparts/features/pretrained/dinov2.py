"""The forward pass of DINOv2-small (Oquab et al. 2023) on the foreground patches of an image, in NumPy.

`transformers` cannot drop the background's tokens, and importing it takes as long as embedding several shapes.
"""

import threading
from functools import cache

import numpy as np
import safetensors.numpy
from PIL import Image

from shapeparts.features.pretrained.weights import PretrainedWeights, read_weights

WEIGHTS = PretrainedWeights(
    repository="facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)
PATCH_SIZE = 14  # pixels
GRID_SIZE = 16  # patches on each side of an image
HEAD_COUNT = 6
LAYER_COUNT = 9  # of 12; the last three add time, and no accuracy
LAYER_NORM_EPSILON = 1e-6
PIXEL_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
PIXEL_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)

_load_lock = threading.Lock()


class Dinov2:
    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self._weights = weights
        positions = weights["embeddings.position_embeddings"][0]
        self._class_token = weights["embeddings.cls_token"][0] + positions[:1]
        stored_size = round((len(positions) - 1) ** 0.5)
        resampling = _build_bicubic_matrix(stored_size, GRID_SIZE)
        self._positions = np.kron(resampling, resampling) @ positions[1:]

    def embed_patches(self, image: np.ndarray, patch_indices: np.ndarray) -> np.ndarray:
        """Return (N, 384) features of the (N,) row-major `patch_indices` of the (224, 224, 3) uint8 `image`."""
        pixels = (image / np.float32(255) - PIXEL_MEAN) / PIXEL_DEVIATION
        patches = pixels.reshape(GRID_SIZE, PATCH_SIZE, GRID_SIZE, PATCH_SIZE, 3).transpose(0, 2, 4, 1, 3)
        inputs = patches.reshape(GRID_SIZE**2, -1)[patch_indices]
        tokens = self._apply_linear(inputs, "embeddings.patch_embeddings.projection") + self._positions[patch_indices]
        tokens = np.r_[self._class_token, tokens]
        for layer_index in range(LAYER_COUNT):
            prefix = f"encoder.layer.{layer_index}"
            tokens += self._apply_attention(tokens, prefix) * self._weights[f"{prefix}.layer_scale1.lambda1"]
            tokens += self._apply_perceptron(tokens, prefix) * self._weights[f"{prefix}.layer_scale2.lambda1"]
        return _standardize_rows(tokens[1:])

    def _apply_attention(self, tokens: np.ndarray, prefix: str) -> np.ndarray:
        normalized = self._apply_layer_norm(tokens, f"{prefix}.norm1")
        query, key, value = (
            self._apply_linear(normalized, f"{prefix}.attention.attention.{name}")
            .reshape(len(tokens), HEAD_COUNT, -1)
            .swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        logits = (query * query.shape[2] ** -0.5) @ key.mT
        attention = np.exp(logits - logits.max(2, keepdims=True))
        attended = attention @ value / attention.sum(2, keepdims=True)
        return self._apply_linear(attended.swapaxes(0, 1).reshape(tokens.shape), f"{prefix}.attention.output.dense")

    def _apply_perceptron(self, tokens: np.ndarray, prefix: str) -> np.ndarray:
        hidden = self._apply_linear(self._apply_layer_norm(tokens, f"{prefix}.norm2"), f"{prefix}.mlp.fc1")
        # GELU's tanh form, as NumPy has no vectorized error function.
        gates = np.tanh(hidden * (0.7978846 + 0.0356774 * hidden * hidden))
        return self._apply_linear(0.5 * hidden * (1 + gates), f"{prefix}.mlp.fc2")

    def _apply_linear(self, inputs: np.ndarray, name: str) -> np.ndarray:
        weight = self._weights[f"{name}.weight"]
        outputs = inputs @ weight.reshape(len(weight), -1).T
        outputs += self._weights[f"{name}.bias"]
        return outputs

    def _apply_layer_norm(self, inputs: np.ndarray, name: str) -> np.ndarray:
        return _standardize_rows(inputs) * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def load_dinov2() -> Dinov2:
    """Return this process's model. Raises DependencyError if its weights are unavailable."""
    with _load_lock:
        return _build_model()


@cache
def _build_model() -> Dinov2:
    return Dinov2(safetensors.numpy.load(read_weights(WEIGHTS)))


def _standardize_rows(rows: np.ndarray) -> np.ndarray:
    centered = rows - rows.mean(1, keepdims=True)
    return centered / np.sqrt(np.vecdot(centered, centered)[:, None] / rows.shape[1] + LAYER_NORM_EPSILON)


def _build_bicubic_matrix(source_size: int, target_size: int) -> np.ndarray:
    """Return the (target_size, source_size) matrix that resamples one axis. Unlike `transformers`, it antialiases."""
    identity = Image.fromarray(np.eye(source_size, dtype=np.float32))
    return np.asarray(identity.resize((source_size, target_size), Image.Resampling.BICUBIC))
