"""Collections and sessions for the studio's tests."""

import threading
from contextlib import closing, contextmanager

import numpy as np

from shapeparts.apps.demo.vehicles import generate_vehicle
from shapeparts.io.formats.gltf.writer import encode_glb_scene
from shapeparts.tasks.studio.annotation_store import StudioPaths
from shapeparts.tasks.studio.workspace import Workspace


@contextmanager
def open_workspace(directory, model_path=None, shape_column=None):
    """Yield a workspace with the default paths. Then join its threads, whose last fit would overlap later tests."""
    paths = StudioPaths(directory / "tags.csv", directory / "labels", directory / "studio")
    earlier_threads = set(threading.enumerate())
    with closing(Workspace(directory, paths, model_path, shape_column)) as workspace:
        workspace_threads = [thread for thread in set(threading.enumerate()) - earlier_threads if thread.daemon]
        yield workspace
    for thread in workspace_threads:
        thread.join()


def write_vehicles(directory, count, named_count=0):
    """Write v0.glb, v1.glb, ..., of which only the first `named_count` have named nodes."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    for index in range(count):
        shape, node_indices, node_names = generate_vehicle(rng)
        scene = (node_indices, node_names) if index < named_count else (0 * node_indices, [""])
        (directory / f"v{index}.glb").write_bytes(encode_glb_scene(shape, *scene))
    return directory


def find_rubber_faces(shape):
    """Return the (E,) mask of the tires and hubs of a file from `write_vehicles`."""
    names = np.array([material.name for material in shape.attributes.materials])
    return names[shape.attributes.material_indices] == "rubber"


def read_files(directory):
    """Return the content of the tag file and of each label or instance file, by relative path."""
    paths = [*directory.glob("*.csv"), *directory.rglob("*.seg")]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
