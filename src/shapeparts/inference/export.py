"""Encoding of a segmentation, or of one of its parts or instances, in each output format."""

import io
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.parts import BACKGROUND_NAME, get_background_name
from shapeparts.core.shape import Shape
from shapeparts.inference.instances.measurement import name_instances
from shapeparts.io.field_files import ResultFields, encode_field_file
from shapeparts.io.formats import binvox, gltf, obj, ply
from shapeparts.io.labels import encode_seg
from shapeparts.io.part_files import encode_part_files, log_attribute_warnings

if TYPE_CHECKING:
    from shapeparts.inference.segmentation import Segmentation

FORMATS = ("npz", "seg", "ply", "glb", "obj", "binvox", "fields", "scene")
MESH_FORMATS = ("ply", "glb", "obj")
SCENE_SUFFIX = ".scene.glb"


class SegmentationEncoder:
    """Encodes one segmentation. The shape's attributes are loaded only if a part needs them."""

    def __init__(self, segmentation: Segmentation) -> None:
        self._segmentation = segmentation
        self._class_names = (*segmentation.parts, get_background_name(segmentation.parts))  # -1 selects the last
        self._label_values = (*(segmentation.label_values or range(len(segmentation.parts))), -1)
        self._has_logged_warnings = False

    @cached_property
    def instance_names(self) -> list[str]:
        return name_instances([self._class_names[label] for label in self._segmentation.instance_labels])

    def has_elements(self, part_index: int) -> bool:
        return part_index in self._select_present(self._segmentation.label)

    def encode_files(self, file_name: str, file_format: str, part_index: int | None = None) -> dict[str, bytes]:
        """Return the content of `file_name` and of any material files, by relative path.

        Without `part_index`, the file holds the whole shape. A single part keeps the source's colors and textures.
        """
        if file_format not in FORMATS:
            raise InputError(f"Results cannot be saved as {file_format!r}. The formats are {', '.join(FORMATS)}.")
        if part_index is None:
            return {file_name: self._encode_whole_shape(file_format)}
        mask = self._segmentation.label == part_index
        return self._encode_selection(file_name, file_format, mask, self._class_names[part_index], part_index)

    def encode_instance_files(self, file_name: str, file_format: str, instance_index: int) -> dict[str, bytes]:
        """Return the same as `encode_files`, for one instance."""
        mask = self._segmentation.instance == instance_index
        part_index = int(self._segmentation.instance_labels[instance_index])
        return self._encode_selection(file_name, file_format, mask, self.instance_names[instance_index], part_index)

    @cached_property
    def _present_shape(self) -> Shape:
        return self._segmentation.shape.remove_missing_points()

    def _select_present(self, values: np.ndarray) -> np.ndarray:
        """Return the (E,) `values` without those of the points that have no coordinates."""
        missing_point_mask = self._segmentation.shape.missing_point_mask
        return values if missing_point_mask is None else values[~missing_point_mask]

    def _log_attribute_warnings(self) -> None:
        if not self._has_logged_warnings:
            log_attribute_warnings(self._present_shape)
            self._has_logged_warnings = True

    def _encode_selection(
        self, file_name: str, file_format: str, mask: np.ndarray, name: str, part_index: int
    ) -> dict[str, bytes]:
        shape = self._present_shape
        mask = self._select_present(mask)
        if file_format == "binvox":
            return {file_name: binvox.encode_binvox(shape, mask)}
        if file_format not in MESH_FORMATS:
            raise InputError(f"One part cannot be saved as {file_format!r}. Use ply, glb, obj or binvox.")
        if not mask.any():
            raise InputError(f"{shape.name} has no {name} to save.")
        self._log_attribute_warnings()
        selection = shape.select_elements(mask)
        label_value = self._label_values[part_index]
        return encode_part_files(
            selection, file_name, file_format, name=name, label=part_index, label_value=label_value
        )

    def _encode_fields(self) -> bytes:
        """Encode the input with each element's label value, the probability of that label, and its instance."""
        segmentation = self._segmentation
        class_names = (*segmentation.parts, BACKGROUND_NAME)
        names = dict(zip(map(str, self._label_values), class_names, strict=True))
        values = np.array(self._label_values, np.int32)[segmentation.label]
        fields = ResultFields(values, segmentation.label_probability, segmentation.instance)
        return encode_field_file(segmentation.shape, fields, names)

    def _encode_scene(self) -> bytes:
        """Encode a node for each instance, and a last one for any background."""
        self._log_attribute_warnings()
        node_names = [*self.instance_names, self._class_names[-1]]
        instance = self._select_present(self._segmentation.instance)
        node_indices = np.where(instance < 0, np.int32(len(node_names) - 1), instance)
        origins = [measured.center for measured in self._segmentation.instances]
        return gltf.encode_glb_scene(self._present_shape, node_indices, node_names, origins)

    def _encode_whole_shape(self, file_format: str) -> bytes:
        shape = self._present_shape
        labels = self._select_present(self._segmentation.label)
        match file_format:
            case "npz":
                return _encode_npz(self._segmentation)
            case "seg":
                return encode_seg(self._class_names, self._segmentation.label)
            case "fields":
                return self._encode_fields()
            case "scene":
                return self._encode_scene()
            case "binvox":  # it has no colors, so it holds the union of the parts
                return binvox.encode_binvox(shape, labels >= 0)
            case "ply":
                return ply.encode_ply(shape, labels, self._label_values[:-1])
            case "glb":
                return gltf.encode_glb(shape, labels)
            case _:
                return obj.encode_obj(shape, labels, self._class_names)


def _encode_npz(segmentation: Segmentation) -> bytes:
    arrays = {
        "parts": np.array(segmentation.parts),
        "probability": segmentation.probability,
        "label": segmentation.label,
        "instance": segmentation.instance,
        "tag_probability": segmentation.tag_probability,
        "turn": segmentation.rotation,
    }
    if segmentation.object_index is not None:
        arrays["object_index"] = segmentation.object_index
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays, **segmentation.extras)
    return buffer.getvalue()
