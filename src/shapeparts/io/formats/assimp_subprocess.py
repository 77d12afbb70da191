"""The script that imports one file with Assimp and writes its mesh instances to stdout, in scene order.

Each instance is three int64 block sizes in bytes, followed by those blocks: the float64 4x4 transforms from the root
to its node, the float32 vertices, and the uint32 triangle indices. It imports neither NumPy nor shapeparts, to start
quickly.
"""

import struct
import sys
from typing import Any

MAX_TRIANGLES = 50_000_000


def _write_mesh_instances(path: str) -> None:
    import assimp_py

    scene = assimp_py.import_file(path, assimp_py.Process_Triangulate | assimp_py.Process_SortByPType)
    # The root's transform is skipped: it only converts axes and units, and results use the file's coordinates.
    stack: list[tuple[Any, tuple[float, ...]]] = [(scene.root_node, ())]
    triangle_count = 0
    while stack:
        node, transforms = stack.pop()
        for mesh_index in node.mesh_indices:
            mesh = scene.meshes[mesh_index]
            if mesh.num_indices != 3 * mesh.num_faces:  # lines or points
                continue
            triangle_count += mesh.num_faces
            if triangle_count > MAX_TRIANGLES:
                raise RuntimeError(f"its mesh instances exceed the limit of {MAX_TRIANGLES:,} elements")
            blocks = [struct.pack(f"{len(transforms)}d", *transforms), bytes(mesh.vertices), bytes(mesh.indices)]
            header = struct.pack("3q", *map(len, blocks))
            sys.stdout.buffer.writelines([header, *blocks])
        for child in reversed(node.children):
            matrix_entries = [entry for row in child.transformation for entry in row]
            stack.append((child, (*transforms, *matrix_entries)))


if __name__ == "__main__":
    try:
        _write_mesh_instances(sys.argv[1])
    except (RuntimeError, ValueError) as error:
        sys.exit(str(error))
