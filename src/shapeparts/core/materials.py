"""Materials and textures. They use glTF's material model, which can express those of the other formats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

BASE_COLOR_SLOT = "pbrMetallicRoughness/baseColorTexture"


@dataclass(frozen=True)
class Texture:
    """An image, and how a material samples it."""

    data: bytes = field(repr=False)  # the image file, not decoded
    name: str = ""  # of the image
    sampler: Mapping[str, Any] = field(default_factory=dict)  # a glTF sampler: wrapS, magFilter, ...
    properties: Mapping[str, Any] = field(default_factory=dict)  # a glTF textureInfo without its index: texCoord, ...
    mtl_options: str = ""  # those of an MTL map statement, such as "-clamp on"


@dataclass(frozen=True)
class Material:
    """The appearance of a set of elements."""

    name: str = ""
    properties: Mapping[str, Any] = field(default_factory=dict)  # a glTF material without its name and textures
    # The key is the path of the textureInfo in a glTF material, or the MTL keyword of a map that glTF lacks.
    textures: Mapping[str, Texture] = field(default_factory=dict)
    mtl_statements: tuple[str, ...] = ()  # those that `properties` cannot express exactly, such as "Ks 1 1 1"

    @classmethod
    def from_color(cls, name: str, color: Sequence[float], textures: Mapping[str, Texture] | None = None) -> Material:
        """Create a matte, double-sided material from an sRGB `color` and its alpha, each from 0 to 1."""
        rgba = np.clip(color, 0, 1)
        factor = [*convert_srgb_to_linear(rgba[:3]).tolist(), float(rgba[3])]
        properties = {"pbrMetallicRoughness": {"baseColorFactor": factor, "metallicFactor": 0}, "doubleSided": True}
        if rgba[3] < 1:
            properties["alphaMode"] = "BLEND"
        return cls(name, properties, textures or {})

    @property
    def base_color(self) -> np.ndarray:
        """(4,) the sRGB color and alpha, each from 0 to 1, that multiply the base color texture."""
        factor = np.array(self.properties.get("pbrMetallicRoughness", {}).get("baseColorFactor", [1, 1, 1, 1]), float)
        return np.append(convert_linear_to_srgb(factor[:3]), factor[3])


def convert_srgb_to_linear(values: np.ndarray) -> np.ndarray:
    """Apply the sRGB decoding function of IEC 61966-2-1 to `values` from 0 to 1."""
    return np.where(values <= 0.04045, values / 12.92, ((np.abs(values) + 0.055) / 1.055) ** 2.4)


def convert_linear_to_srgb(values: np.ndarray) -> np.ndarray:
    """Apply the inverse of `convert_srgb_to_linear`."""
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * np.abs(values) ** (1 / 2.4) - 0.055)
