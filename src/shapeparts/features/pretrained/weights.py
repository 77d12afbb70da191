"""Locating pretrained weights: in the directory that SHAPEPARTS_WEIGHTS names, or else on the model hub."""

import hashlib
import os
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from shapeparts.core.errors import DependencyError

DIRECTORY_VARIABLE = "SHAPEPARTS_WEIGHTS"
FILE_NAME = "model.safetensors"
MAX_TIMEOUT_SECONDS = 86_400


class PretrainedWeights(NamedTuple):
    repository: str
    revision: str  # a commit hash, for which a cached file needs no request
    sha256: str


def has_weight_source() -> bool:
    """Return whether the `vision` extra is installed, or the user has named a directory of weights."""
    return bool(os.environ.get(DIRECTORY_VARIABLE) or find_spec("huggingface_hub"))


def read_weights(weights: PretrainedWeights) -> bytes:
    """Return the verified content of the safetensors file. Raises DependencyError, which says how to get it."""
    directory = os.environ.get(DIRECTORY_VARIABLE)
    try:
        path = Path(directory, weights.repository, FILE_NAME) if directory else _download_weights(weights)
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != weights.sha256:
            raise ValueError(f"{path} is damaged, or is another model's")
    except Exception as error:  # the hub's client raises the errors of its HTTP library too
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DependencyError(
            f"The image features need the weights of {weights.repository}, which are unavailable ({cause}). Run "
            f'`pip install ".[vision]"` and connect to the Hugging Face hub once, or copy its {FILE_NAME} to '
            f"DIR/{weights.repository}/ and set {DIRECTORY_VARIABLE}=DIR. `train --no-pretrained` needs no weights."
        ) from None
    return content


def _download_weights(weights: PretrainedWeights) -> Path:
    from huggingface_hub import constants, hf_hub_download

    # The guides of caching proxies set this to years, which overflows the client's socket timeout.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    return Path(hf_hub_download(weights.repository, FILE_NAME, revision=weights.revision))
