"""OFF. trimesh is not used, because it reorders the faces of files that mix triangles and quads."""

import re

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape
from shapeparts.io.formats.mesh import build_shape
from shapeparts.io.formats.tokenizer import concatenate_ranges, tokenize_lines

# The optional keyword, after any byte order mark and comments. ModelNet omits the separator after it: "OFF490 518 0".
_KEYWORD_PATTERN = re.compile(rb"(?i)\A((?:\xef\xbb\xbf)?(?:\s|#[^\n]*\n)*+)(?:ST)?C?N?OFF")


def read_off(data: bytes) -> Shape:
    """Return the faces in file order, or the vertices as a point cloud if there are no faces."""
    lines = tokenize_lines(_KEYWORD_PATTERN.sub(rb"\1", data))
    declared_counts = lines.values[:2]
    if not len(lines) or lines.keywords[0] or lines.counts[0] < 2 or not (declared_counts >= 0).all():
        raise InputError("it must be text that starts with OFF, the vertex count and the face count")
    if 1 + declared_counts.sum() > len(lines):
        raise InputError(
            f"it is truncated: the header declares {declared_counts[0]:.0f} vertices and {declared_counts[1]:.0f} faces"
        )
    vertex_count, face_count = declared_counts.astype(int)
    vertex_lines = lines[1 : 1 + vertex_count]
    face_lines = lines[1 + vertex_count : 1 + vertex_count + face_count]
    face_lines.validate_rows(face_lines.counts > 0, "a face")
    face_sizes = lines.values[face_lines.starts]
    is_complete = (face_sizes > 0) & (face_sizes < face_lines.counts)
    face_lines.validate_rows(is_complete, "a corner count followed by that many vertex indices")
    face_sizes = face_sizes.astype(np.int64)
    corners = lines.values[concatenate_ranges(face_lines.starts + 1, face_sizes)]
    return build_shape(vertex_lines.extract_points(), corners, face_sizes)
