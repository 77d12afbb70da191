"""The connected components of a mesh."""

import numpy as np

from shapeparts.geometry.connected_components import label_connected_components


def count_mesh_components(vertices: np.ndarray, triangles: np.ndarray) -> int:
    """Return the number of groups of (T, 3) `triangles` that are connected by vertices at equal positions."""
    # Rows are compared as bytes, which is faster than `np.unique(axis=0)`. Adding zero turns -0.0 into 0.0.
    keys = np.ascontiguousarray(vertices + 0.0).view(f"V{3 * vertices.itemsize}").ravel()
    positions, position_indices = np.unique(keys, return_inverse=True)
    corners = position_indices[triangles]
    edges = np.r_[corners[:, :2], corners[:, 1:]]
    component_ids = label_connected_components(len(positions), edges)
    return len(np.unique(component_ids[corners[:, 0]]))
