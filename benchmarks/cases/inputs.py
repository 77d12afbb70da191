"""Generated inputs, each made when it is first needed."""

from functools import cache, cached_property
from itertools import count

import numpy as np
import trimesh

import shapeparts as sp
from shapeparts.apps.demo.chairs import PARTS, generate_chair
from shapeparts.core.shape import Faces
from shapeparts.io.formats import obj

FACES, SHAPES = (20_000, 200_000), (200, 2000)


def lumpy_ring(faces):
    side = round((faces / 2) ** 0.5)
    mesh = trimesh.creation.torus(1, 0.35, side, side)
    return trimesh.Trimesh(mesh.vertices + 0.12 * np.sin(3 * mesh.vertices[:, [1, 2, 0]]), mesh.faces, process=False)


def as_shape(mesh):
    return sp.Shape(np.array(mesh.vertices), Faces.from_triangles(mesh.faces))


class Inputs:
    def __init__(self, root):
        self.root, self._numbers = root, count()
        self.chairs, self.index = cache(self._chairs), cache(self._index)

    def fresh(self, suffix=""):
        return self.root / f"out{next(self._numbers)}{suffix}"

    def _chairs(self, number):
        """A folder with shapes/, labels/, hints/ and tags.csv. Every other chair has armrests."""
        rng, folder = np.random.default_rng(number), self.root / f"chairs{number}"
        for name in "shapes", "labels", "hints":
            (folder / name).mkdir(parents=True)
        for n in range(number):
            shape, truth = generate_chair(rng, n % 2 == 0)
            (folder / f"shapes/c{n}.obj").write_bytes(obj.encode_obj(shape, np.zeros(len(shape), int), ["chair"]))
            for name in "labels", *["hints"] * (n in (0, 2, 4)):
                (folder / f"{name}/c{n}.seg").write_text("\n".join(np.array(PARTS)[truth]))
        (folder / "tags.csv").write_text("shape,armrest\n" + "".join(f"c{n},{1 - n % 2}\n" for n in range(number)))
        return folder

    @cached_property
    def model_file(self):
        folder = self.chairs(100)
        sp.train(folder / "shapes", tags=folder / "tags.csv", effort=0.3, out=folder / "arm.model")
        return folder / "arm.model"

    @cached_property
    def model(self):
        return sp.load_model(self.model_file)

    @cached_property
    def patch_model(self):
        return sp.train(self.chairs(6) / "shapes", labels=self.chairs(6) / "labels", effort=0.2)

    def _index(self, number):
        return sp.index(self.model, self.chairs(number) / "shapes", self.fresh(".index"))
