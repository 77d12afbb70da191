"""Label files: NAME.seg, with one label per line, and the labeled PSB's NAME_labels.txt, with one group per part."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.errors import InputError, format_list
from shapeparts.core.parts import (
    find_part_index,
    get_background_name,
    normalize_part_name,
    select_part_spellings,
    sort_part_names,
)
from shapeparts.core.shape import Faces, Shape
from shapeparts.core.supervision import OTHER, UNKNOWN
from shapeparts.io.collection import NameIndex, walk_files
from shapeparts.io.files import read_text
from shapeparts.io.formats.tokenizer import tokenize_lines

logger = logging.getLogger(__name__)

LABEL_FILE_SUFFIXES = (".seg", "_labels.txt")
UNKNOWN_NAME = "?"
MAX_LISTED_NAMES = 12  # in a message
UNKNOWN_VOTE_WEIGHT = 1e-6  # so that UNKNOWN wins only where no corner of a face is labeled


@dataclass(frozen=True)
class ElementLabels:
    """A categorical label for each face or point of a shape."""

    names: list[str]
    codes: np.ndarray  # (E,) indices into `names`, or OTHER for background, or UNKNOWN

    def map_to_parts(self, parts: tuple[str, ...], background_index: int = OTHER) -> np.ndarray:
        """Return (E,) indices into `parts`. Other names become `background_index`, and UNKNOWN is preserved."""
        part_indices = (find_part_index(parts, name) for name in self.names)
        lookup = [background_index if index is None else index for index in part_indices]
        return np.array([*lookup, background_index, UNKNOWN], np.int16)[self.codes]  # OTHER is -2, and UNKNOWN -1

    def fill_unknown(self, fallback: ElementLabels) -> ElementLabels:
        """Return these labels, with those of `fallback` where they are UNKNOWN."""
        fallback_codes = np.where(fallback.codes >= 0, fallback.codes + len(self.names), fallback.codes)
        codes = np.where(self.codes == UNKNOWN, fallback_codes, self.codes)
        return ElementLabels(self.names + fallback.names, codes).remove_unused_names()

    def remove_unused_names(self) -> ElementLabels:
        used_codes = np.unique(self.codes[self.codes >= 0])
        codes = np.where(self.codes >= 0, np.searchsorted(used_codes, self.codes), self.codes)
        return ElementLabels([self.names[code] for code in used_codes], codes.astype(np.int32))


def find_label_files(directory: Path, collection: NameIndex, *, required: bool = True) -> dict[str, Path]:
    """Return the label file of each labeled shape, by shape name. If `required`, there must be at least one."""
    if not required and not directory.exists():
        return {}
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Specify the directory that contains the label files.")
    label_paths: dict[str, Path] = {}
    unmatched_paths = []
    for path in walk_files(directory):
        suffix = next((suffix for suffix in LABEL_FILE_SUFFIXES if path.name.lower().endswith(suffix)), None)
        if suffix is None:
            continue
        stem = path.relative_to(directory).as_posix()[: -len(suffix)]
        # ShapeNet-part stores the labels of points/ID.pts in points_label/ID.seg.
        names = collection.find_names(stem.replace("points_label/", "points/"))
        if len(names) > 1:
            raise InputError(f"{path} could label {format_list(names)}. Include more of the shape's path in its path.")
        if not names:
            unmatched_paths.append(path)
            continue
        [name] = names
        if name in label_paths:
            raise InputError(f"{label_paths[name]} and {path} both label {name}. Remove one.")
        label_paths[name] = path
    if required and not label_paths:
        example = next(iter(collection.paths))
        raise InputError(
            f"{directory} has no label file for any of the shapes, such as {example}.seg or {example}_labels.txt."
        )
    if unmatched_paths:
        logger.warning("%d label file(s) match no shape: %s.", len(unmatched_paths), format_list(unmatched_paths))
    return label_paths


def read_labels(path: Path, shape: Shape) -> ElementLabels:
    """Return a label for each element of `shape`. A mesh's .seg file may have one line per vertex instead."""
    lines = read_text(path).strip().splitlines()
    if _is_psb_format(path):
        return _parse_psb_labels(path, lines, shape)
    return assign_labels_to_elements(parse_label_texts(lines), shape, str(path))


def assign_labels_to_elements(labels: ElementLabels, shape: Shape, subject: str) -> ElementLabels:
    """Return element labels from `labels` of the elements or of the vertices. `subject` names them in an error."""
    label_count = len(labels.codes)
    if label_count not in (len(shape), len(shape.vertices)):
        expected = f"{len(shape)} {shape.element_type}s"
        if shape.faces:
            expected += f" and {len(shape.vertices)} vertices"
        raise InputError(
            f"{subject} has {label_count} labels, but its shape has {expected}. Provide one per {shape.element_type}."
        )
    if shape.faces and label_count != len(shape):
        return ElementLabels(labels.names, _transfer_vertex_labels_to_faces(labels.codes, shape.faces))
    return labels


def read_label_names(path: Path) -> set[str]:
    """Return the part names in a label file, without loading its shape."""
    lines = read_text(path).strip().splitlines()
    if _is_psb_format(path):
        lines = [name for name, _ in _split_psb_groups(lines)]
    names, _ = _encode_names(lines)
    return set(names)


def collect_label_names(paths: Iterable[Path]) -> set[str]:
    """Return the part names in all label files. An unreadable file is skipped: `read_labels` reports it."""
    names = set()
    for path in paths:
        with suppress(InputError):
            names |= read_label_names(path)
    return names


def includes_any_part(label_names: Iterable[str], parts: Sequence[str]) -> bool:
    return not set(map(normalize_part_name, parts)).isdisjoint(map(normalize_part_name, label_names))


def report_unmatched_labels(label_names: Iterable[str], parts: tuple[str, ...]) -> None:
    """Warn about the label names that are neither one of `parts` nor the background."""
    known_keys = {*map(normalize_part_name, parts), get_background_name(parts)}
    unmatched_names = sort_part_names({name for name in label_names if normalize_part_name(name) not in known_keys})
    if unmatched_names:
        logger.warning(
            "These labels name none of the model's parts (%s), so they are read as background: %s.",
            format_list(parts, MAX_LISTED_NAMES),
            format_list(unmatched_names, MAX_LISTED_NAMES),
        )


def encode_labels(labels: ElementLabels, path: Path) -> bytes:
    """Return the content of a label file, in the format that the suffix of `path` selects."""
    if _is_psb_format(path):
        return _encode_psb_labels(labels)
    return encode_seg([*labels.names, UNKNOWN_NAME], labels.codes)


def encode_seg(names: Sequence[str], name_indices: np.ndarray) -> bytes:
    """Return a .seg file with one line per element of `name_indices`. Index -1 selects the last of `names`."""
    lines = np.array([f"{name}\n" for name in names], object)
    return "".join(lines[name_indices]).encode()


def read_shapenet_subset(directory: Path, subset: str) -> set[str]:
    """Return the shape ids of a ShapeNet-part split, whose list is in `directory` or up to two levels above it."""
    relative_path = f"train_test_split/shuffled_{subset}_file_list.json"
    for ancestor in (directory.absolute(), *directory.absolute().parents[:2]):
        split_path = ancestor / relative_path
        if split_path.exists():
            return set(re.findall(r'/([^/"]+)"', read_text(split_path)))
    raise InputError(f"There is no {relative_path} in or above {directory}.")


def _is_psb_format(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def _encode_names(raw_names: Iterable[str]) -> tuple[list[str], dict[str, int]]:
    """Return one spelling of each part in order of first occurrence, and the code of each of `raw_names`."""
    keys = {raw_name: normalize_part_name(raw_name) for raw_name in dict.fromkeys(raw_names)}
    spellings = select_part_spellings(map(str.strip, keys))
    part_keys = [key for key in dict.fromkeys(keys.values()) if key not in ("", UNKNOWN_NAME)]
    codes_by_key = {key: code for code, key in enumerate(part_keys)}
    return [spellings[key] for key in part_keys], {name: codes_by_key.get(key, UNKNOWN) for name, key in keys.items()}


def parse_label_texts(lines: list[str]) -> ElementLabels:
    """Return a label for each of `lines`, which are names, numbers or UNKNOWN_NAME."""
    names, codes_by_line = _encode_names(lines)
    return ElementLabels(names, np.fromiter(map(codes_by_line.__getitem__, lines), np.int32, len(lines)))


def _split_psb_groups(lines: list[str]) -> list[tuple[str, str]]:
    """Return the name and the line of indices of each non-empty group.

    A blank line after a name is an empty group, unless the next line can only be that name's indices.
    """
    groups = []
    name = None
    follows_blank_line = False
    for line in map(str.strip, lines):
        if not line:
            follows_blank_line = True
            continue
        if name is None or (follows_blank_line and not _is_index_line(line, name)):
            name = line
        else:
            groups.append((name, line))
            name = None
        follows_blank_line = False
    return groups


def _is_index_line(line: str, previous_name: str) -> bool:
    """Return whether `line` lists indices. A single number after a numeric name is the next name."""
    tokens = line.split()
    return all(map(str.isdecimal, tokens)) and (len(tokens) > 1 or not previous_name.isdecimal())


def _parse_psb_labels(path: Path, lines: list[str], shape: Shape) -> ElementLabels:
    """Parse pairs of lines: a part name, then the 1-based indices of its elements."""
    groups = _split_psb_groups(lines)
    names, codes_by_name = _encode_names(name for name, _ in groups)
    codes = np.full(len(shape), UNKNOWN, np.int32)
    for name, index_line in groups:
        # The dummy first token stops the tokenizer from accepting a non-numeric index as the line's keyword.
        indices = tokenize_lines(b"0 " + index_line.encode()).values[1:]
        if not ((indices >= 1) & (indices <= len(shape))).all():
            raise InputError(
                f"{path}: the line after {name[:40]!r} must list {shape.element_type} indices from 1 to {len(shape)}."
            )
        if name != UNKNOWN_NAME:
            codes[indices.astype(int) - 1] = codes_by_name[name]
    return ElementLabels(names, codes)


def _encode_psb_labels(labels: ElementLabels) -> bytes:
    groups = []
    for code, name in enumerate(labels.names):
        indices = np.flatnonzero(labels.codes == code) + 1
        if len(indices):
            index_line = " ".join(map(str, indices.tolist()))
            groups.append(f"{name}\n{index_line}\n")
    return "".join(groups).encode()


def _transfer_vertex_labels_to_faces(vertex_codes: np.ndarray, faces: Faces) -> np.ndarray:
    """Return (F,) codes by a majority vote of each face's labeled corners, given the (V,) `vertex_codes`."""
    corner_faces = np.repeat(np.arange(len(faces.sizes)), faces.sizes)
    corner_codes = vertex_codes[faces.corners]
    weights = np.where(corner_codes == UNKNOWN, UNKNOWN_VOTE_WEIGHT, 1)
    votes = lazy_scipy.sparse.csr_array((weights, (corner_faces, corner_codes + 1)))  # column 0 is UNKNOWN
    return (votes.argmax(1) - 1).astype(np.int32)
