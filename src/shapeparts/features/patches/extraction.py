"""All that the network is told about a mesh: several cuts into patches, each with its features and its graph."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from shapeparts.features.patches import conformal, curvature, layout, spectral, visibility
from shapeparts.features.patches.graph import PatchGraph, all_distances
from shapeparts.features.patches.oversegmentation import Oversegmentation, oversegment_surface
from shapeparts.geometry.surface import Surface
from shapeparts.runtime.cache import load_or_compute
from shapeparts.runtime.threads import map_in_threads

FEATURE_BLOCKS: dict[str, Callable[[PatchGraph], np.ndarray]] = {
    "curvatures": curvature.curvatures,
    "surroundings": curvature.surroundings,
    "signatures": spectral.signatures,
    "rays": visibility.rays,
    "geodesics": layout.geodesic_distances,
    "contexts": layout.shape_contexts,
    "placement": layout.placement,
}
UNAUGMENTED_PARTITION_COUNT = 3  # cuts after these are made on a stretched mesh, as training examples


@dataclass(frozen=True, eq=False)
class PatchFeatures:
    patch: np.ndarray  # (triangles,)
    areas: np.ndarray  # (K,)
    features: np.ndarray  # (K, F); NaN for unknown
    widths: np.ndarray  # how many features each family has
    links: np.ndarray  # (L, 2) neighbouring patches
    steps: np.ndarray  # (L,)
    creases: np.ndarray  # (L,)

    @cached_property
    def distances(self) -> np.ndarray:
        """(2, K, K) uint8 in steps of 1/200: along the surface, and with concave creases counted as far."""
        plain = all_distances(self.links, self.steps, len(self.areas))
        creased = all_distances(self.links, self.steps + 4 * self.creases, len(self.areas))
        return (200 * np.stack([plain, creased])).clip(0, 255).astype(np.uint8)


def compute_patch_features(surface: Surface, numbers: Sequence[int], how: Oversegmentation) -> list[PatchFeatures]:
    """The numbered cuts. They are cached by the mesh's content."""
    places, lock = cache(lambda: conformal.sphere_places(surface)), threading.Lock()

    def conformal_block(graph: PatchGraph) -> np.ndarray:
        with lock:
            return conformal.crowding(graph, places())

    def cut(number: int) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(number)
        warped = surface if number < UNAUGMENTED_PARTITION_COUNT else surface.apply_linear_map(_stretch(surface, rng))
        graph = PatchGraph(warped, oversegment_surface(warped, how, rng))
        columns = [family(graph) for family in (*FEATURE_BLOCKS.values(), conformal_block)]
        arrays = {key: getattr(graph, key).astype(np.float32) for key in ("areas", "steps", "creases")}
        arrays |= {"patch": graph.patch.astype(np.int16), "links": graph.links.astype(np.int16)}
        return arrays | {
            "features": np.hstack(columns).astype(np.float16),
            "widths": np.array([c.shape[1] for c in columns]),
        }

    content = surface.vertices, surface.triangles
    return map_in_threads(
        lambda n: PatchFeatures(**load_or_compute("patches", (*content, how, n), lambda: cut(n))), numbers
    )


def _stretch(surface: Surface, rng: np.random.Generator) -> np.ndarray:
    axes = np.linalg.eigh(surface.centroids.T * surface.areas @ surface.centroids)[1]
    return axes @ (np.diag(np.exp(rng.uniform(-0.3, 0.3, 3))) + rng.normal(0, 0.04, (3, 3))) @ axes.T
