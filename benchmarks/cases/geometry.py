"""The work on one mesh, and one layer of the network. Sizes are faces, or for the layer voxels."""

import io
import os
from functools import cache, partial
from unittest import mock

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.sparse.linalg import eigsh
from timing import surface_voxels

import shapeparts as sp
from shapeparts.apps.demo.chairs import generate_chair
from shapeparts.features.patches.extraction import compute_patch_features
from shapeparts.methods.published.recursive.estimator import prepare_shape_surface
from shapeparts.nn.isolation import isolate_torch_state
from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.sparse.numba_backend import NumbaBackend

from .inputs import FACES, as_shape, lumpy_ring
from .table import peer, row

open3d, igl, embree, ocnn = map(peer, ["open3d", "igl", "igl.embree", "ocnn"])


def open3d_voxels(size):
    mesh, vectors = lumpy_ring(size), open3d.utility
    theirs = open3d.geometry.TriangleMesh(
        vectors.Vector3dVector(np.array(mesh.vertices)), vectors.Vector3iVector(np.array(mesh.faces))
    )
    return partial(open3d.geometry.VoxelGrid.create_from_triangle_mesh, theirs, mesh.extents.max() / 64)


def libigl_features(size):
    """Three of the eight families: curvatures, 80 modes for the signatures, and rays from 400 places."""
    mesh = lumpy_ring(size)
    vertices, faces, some = np.array(mesh.vertices), np.array(mesh.faces), slice(None, None, size // 400)
    starts = np.array(mesh.triangles_center[some]), np.array(mesh.face_normals[some])

    def features():
        igl.principal_curvature(vertices, faces)
        eigsh(-igl.cotmatrix(vertices, faces), 80, igl.massmatrix(vertices, faces), sigma=-1e-3, tol=1e-3)
        embree.shape_diameter_function(vertices, faces, *starts, 44)

    return features


def matplotlib_picture(size):
    mesh = lumpy_ring(size)

    def draw():
        axes = (figure := Figure((2.56, 2.56), 100)).add_subplot(projection="3d")
        axes.set_axis_off()
        axes.plot_trisurf(*mesh.vertices.T, triangles=mesh.faces)
        figure.savefig(io.BytesIO())

    return draw


@cache
def cells(voxels):
    rng = np.random.default_rng(0)
    grids = [surface_voxels(generate_chair(rng, True)[0]) for _ in range(voxels // 4000)]
    return np.argwhere(grids).astype(np.int32, order="C")[:voxels]


def both_ways(layer, voxels, channels):
    x = torch.randn(voxels, channels, requires_grad=True)
    return lambda: layer(x).backward(x.detach())


def our_layer(size, channels, voxels):
    lattice, weight = (
        CoordinateMap(cells(voxels)),
        torch.randn(size, size, size, channels, channels, requires_grad=True),
    )
    return isolate_torch_state()(
        both_ways(lambda x: NumbaBackend().apply_convolution(x, weight, lattice), voxels, channels)
    )


def gather_and_multiply(size, channels, voxels):
    pairs = [
        (column[column > 0] - 1, column.nonzero()[:, 0])
        for column in torch.tensor(CoordinateMap(cells(voxels)).compute_neighbor_table(size)).T
    ]
    weights = torch.randn(size**3, channels, channels, requires_grad=True)

    def layer(x):
        y = torch.zeros_like(x)
        for (sources, targets), weight in zip(pairs, weights, strict=True):
            y.index_add_(0, targets, x.index_select(0, sources) @ weight)
        return y

    return both_ways(layer, voxels, channels)


def ocnn_layer(size, channels, voxels):
    shapes, places = cells(voxels)[:, 0], torch.from_numpy(cells(voxels)[:, 1:] + 0.5).float() / 32 - 1
    trees = [ocnn.octree.Octree(6, 2) for _ in range(shapes[-1] + 1)]
    for n, tree in enumerate(trees):
        tree.build_octree(ocnn.octree.Points(places[shapes == n]))
    (octree := ocnn.octree.merge_octrees(trees)).construct_all_neigh()
    layer = ocnn.nn.OctreeConv(channels, channels, [size], nempty=True)
    return both_ways(lambda x: layer(x, octree, 6), voxels, channels)


def rows(inputs):
    def on_shape(function):
        return lambda size: partial(function, as_shape(lumpy_ring(size)))

    def trimesh_voxels(size):
        return partial((mesh := lumpy_ring(size)).voxelized, mesh.extents.max() / 64)

    peers = {"trimesh": trimesh_voxels, "Open3D": open3d and open3d_voxels}
    yield row("Voxelise at 64³", FACES, on_shape(surface_voxels), peers)
    for size, channels in (5, 4), (3, 16), (3, 32):
        layers = {"gather and matmul": gather_and_multiply, "ocnn": size == 3 and ocnn and ocnn_layer}
        peers = {name: layer and partial(layer, size, channels) for name, layer in layers.items()}
        title = f"A {size}³ layer of {channels} channels, both ways"
        yield row(title, (12_000, 120_000), partial(our_layer, size, channels), peers)
    voxels, patches = inputs.model, inputs.patch_model
    with mock.patch.dict(os.environ, SHAPEPARTS_CACHE=os.devnull):
        features = on_shape(
            isolate_torch_state()(lambda shape: compute_patch_features(prepare_shape_surface(shape)[0], [0], "voronoi"))
        )
        yield row("Patches and their features, never cached", FACES, features, {"libigl": igl and libigl_features})
    yield row("`model.segment`, voxels", FACES, on_shape(voxels.segment))
    yield row("`model.segment`, patches", FACES, on_shape(patches.segment))
    yield row("`sp.match`, voxels", FACES, on_shape(lambda shape: sp.match(voxels, shape, shape)))

    def thumbnail(size):
        return partial(sp.thumbnail, patches.segment(as_shape(lumpy_ring(size))), part="seat")

    yield row("`sp.thumbnail`", FACES, thumbnail, {"Matplotlib, from one side": matplotlib_picture})
