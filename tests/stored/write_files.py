"""Write the stored files of one old commit. It imports that commit's modules, not the current ones: see README.md."""

import contextlib
import functools
import gzip
import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from shapeparts.demo.chairs import PARTS, chair
from shapeparts.patches import recipe as patch_recipe
from shapeparts.voxels import label_lesson, tag_lesson

import shapeparts as sp

STORED_DIRECTORY = Path(__file__).resolve().parent
TRAINING_SHAPE_COUNT = 48
INDEXED_SHAPES = [f"shapes/c{i}.obj" for i in range(6)]
FEW_SHAPES = INDEXED_SHAPES[:4]


def write_chair(path, rng, *, has_armrests, has_back=True):
    """Write a generated chair as OBJ, and return the part name of each face."""
    shape, part_indices = chair(rng, has_armrests)
    part_names = np.array(PARTS)[part_indices]
    face_mask = (part_names != "back") | has_back
    used_vertices, triangles = np.unique(shape.faces.triangles[face_mask], return_inverse=True)
    with path.open("w") as file:
        np.savetxt(file, shape.vertices[used_vertices], "v %g %g %g")
        np.savetxt(file, triangles.reshape(-1, 3) + 1, "f %d %d %d")
    return part_names[face_mask]


def write_training_set():
    """Write shapes/, labels/ and tags.csv in the working directory."""
    rng = np.random.default_rng(1)
    Path("shapes").mkdir()
    Path("labels").mkdir()
    rows = ["shape,armrest,back"]
    for i in range(TRAINING_SHAPE_COUNT):
        has_armrests = i % 2 == 0
        has_back = i % 3 != 2
        part_names = write_chair(Path(f"shapes/c{i}.obj"), rng, has_armrests=has_armrests, has_back=has_back)
        Path(f"labels/c{i}.seg").write_text("\n".join(part_names))
        rows.append(f"c{i},{has_armrests:d},{has_back:d}")
    Path("tags.csv").write_text("\n".join(rows))


def write_query_shapes():
    """Write the shapes that the tests segment, so that the tests do not depend on the chair generator."""
    directory = STORED_DIRECTORY / "shapes"
    directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(9)
    write_chair(directory / "armchair.obj", rng, has_armrests=True)
    write_chair(directory / "chair.obj", rng, has_armrests=False)
    armchair = sp.load(directory / "armchair.obj")
    y_up_to_z_up = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    with (directory / "armchair_z_up.obj").open("w") as file:
        np.savetxt(file, armchair.vertices @ y_up_to_z_up, "v %g %g %g")
        np.savetxt(file, armchair.faces.triangles + 1, "f %d %d %d")


def shrink_networks():
    """Reduce the default networks' channel counts, which each file records, to keep the files small."""
    tag_lesson.NARROW_VIEW = replace(tag_lesson.NARROW_VIEW, widths=(4, 8, 8))
    label_lesson.LabelLesson.topology = replace(label_lesson.LabelLesson.topology, widths=(8, 8, 8, 8))
    patch_recipe.Sizes = functools.partial(patch_recipe.Sizes, width=12, embedding=8)


def record_predictions(name):
    """Write NAME.expected.npz: what this commit predicts for each query shape with NAME.model."""
    model = sp.load_model(STORED_DIRECTORY / f"{name}.model")
    arrays = {"parts": np.array(model.parts), "held_out_accuracy": np.array([row.accuracy for row in model.held_out])}
    for path in sorted((STORED_DIRECTORY / "shapes").iterdir()):
        result = model.segment(sp.load(path))
        arrays[f"{path.stem}.label"] = result.label.astype(np.int8)
        arrays[f"{path.stem}.tag_probability"] = result.tag_probability
    np.savez_compressed(STORED_DIRECTORY / f"{name}.expected.npz", **arrays)


def write_compressed(file_name, source_path):
    (STORED_DIRECTORY / file_name).write_bytes(gzip.compress(source_path.read_bytes(), mtime=0))


def write_model(name, model):
    model.save(STORED_DIRECTORY / f"{name}.model")
    record_predictions(name)


def write_inception_model(name):
    """Write NAME.model.gz. The variant's name fixes its size at 1.3 MB, so quantize its weights to compress well."""
    recipe = sp.Paper(variant="1dui", grid=16, sparse=True)
    model = sp.train("shapes", tags="tags.csv", recipe=recipe, effort=0.2)
    for weights in model.net.state_dict().values():
        if weights.numel() > 1000:
            step = weights.std() / 2
            weights.copy_((weights / step).round() * step)
    write_model(name, model)
    path = STORED_DIRECTORY / f"{name}.model"
    write_compressed(f"{name}.model.gz", path)
    path.unlink()


def write_index(name, model):
    """Write NAME.gz, and NAME.expected.json: this commit's results for an indexed query and for a new one."""
    index = sp.index(model, INDEXED_SHAPES, f"{name}.index")
    searches = []
    for query in "c0", "armchair":
        query_shape = query if query in index.paths else sp.load(STORED_DIRECTORY / f"shapes/{query}.obj")
        for measure in "distance", "embedding":
            hits = sp.search(index, query_shape, part="back", by=measure)
            searches.append({"query": query, "by": measure, "hits": {hit.name: hit.distance for hit in hits}})
    write_compressed(f"{name}.gz", Path(f"{name}.index"))
    (STORED_DIRECTORY / f"{name}.expected.json").write_text(json.dumps(searches, indent=2) + "\n")


def write_files_09d1de3():
    """Write the files of the first commit with index format 1, which is also the last with model format 1."""
    write_query_shapes()
    record_predictions("voxels-1")
    record_predictions("patches-1")
    model = sp.train("shapes", labels="labels", method="voxels", any_orientation=True, effort=0.15)
    write_model("voxels-labels-any-orientation-1", model)
    write_index("index-09d1de3", model)
    recipe = sp.Paper(variant="2su", grid=16, pooling=1, symmetrise=False)
    write_model("paper-labels-dense-1", sp.train("shapes", labels="labels", recipe=recipe, effort=0.2))


def write_files_9a25f4d():
    """Write the files of the first commit with model format 2."""
    model = sp.train("shapes", tags="tags.csv", up="y", front="z", effort=0.2)
    write_model("voxels-tags-assumed-2", model.assuming(up="z", front="-y"))
    model = sp.train(FEW_SHAPES, labels="labels", oversegmentation="spectral", effort=0.3)
    write_model("patches-spectral-2", model)


def write_files_f2c980d():
    """Write the files of release 0.3.0."""
    for name in "voxels-2", "patches-2", "paper-2":
        record_predictions(name)
    model = sp.train("shapes", tags="tags.csv", effort=0.2)
    write_model("voxels-tags-2", model)
    write_index("index-f2c980d", model)
    shutil.copy(STORED_DIRECTORY / "shapes/armchair.obj", ".")
    sp.segment(model, "armchair.obj", "results")
    shutil.make_archive(STORED_DIRECTORY / "results-f2c980d", "zip", "results")
    model = sp.train("shapes", labels="labels", method="voxels", any_orientation=True, effort=0.15)
    write_model("voxels-labels-any-orientation-2", model)
    write_inception_model("paper-tags-inception-2")


if __name__ == "__main__":
    writers = {"09d1de3": write_files_09d1de3, "9a25f4d": write_files_9a25f4d, "f2c980d": write_files_f2c980d}
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        write_training_set()
        shrink_networks()
        writers[sys.argv[1]]()
