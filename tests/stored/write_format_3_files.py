"""Write the stored region models of format 3: see README.md."""

from pathlib import Path

import numpy as np
from generated_surfaces import generate_block, generate_shape
from solids import create_dome_plate

import shapeparts as sp
from shapeparts.apps.demo.chairs import PARTS, generate_chair
from shapeparts.methods.regions import multiple_instance

STORED_DIRECTORY = Path(__file__).resolve().parent


def write_chair_model(name):
    rng = np.random.default_rng(1)
    examples = {f"c{i}": generate_chair(rng, armrests=i < 2) for i in range(3)}
    shapes = {key: shape for key, (shape, _) in examples.items()}
    labels = {key: np.array(PARTS)[part_indices] for key, (_, part_indices) in examples.items()}
    sp.train(shapes, labels=labels, pretrained=False, up="y", front="z").save(STORED_DIRECTORY / f"{name}.model")
    model = sp.load_model(STORED_DIRECTORY / f"{name}.model")
    arrays = {"parts": np.array(model.parts), "held_out_accuracy": np.zeros(0)}
    for path in sorted((STORED_DIRECTORY / "shapes").iterdir()):
        result = model.segment(sp.load(path))
        arrays[f"{path.stem}.label"] = result.label.astype(np.int8)
        arrays[f"{path.stem}.probability"] = result.probability.astype(np.float16)
        arrays[f"{path.stem}.tag_probability"] = result.tag_probability
    np.savez_compressed(STORED_DIRECTORY / f"{name}.expected.npz", **arrays)


def write_instance_model(name):
    """Write a model of point clouds with learned instances. Its expected file also holds the query's points."""
    shape, instance_ids = create_dome_plate(0, as_cloud=True)
    labels = np.where(instance_ids < 0, "plate", "dome")
    model = sp.train({"plate": shape}, labels={"plate": labels}, instances={"plate": instance_ids}, pretrained=False)
    model.save(STORED_DIRECTORY / f"{name}.model")
    points = create_dome_plate(1, dome_count=5, as_cloud=True)[0].vertices.astype(np.float16)
    result = sp.load_model(STORED_DIRECTORY / f"{name}.model").segment(sp.Shape.from_arrays(points))
    arrays = {"points": points, "label": result.label, "instance": result.instance}
    np.savez_compressed(STORED_DIRECTORY / f"{name}.expected.npz", **arrays)


def write_tag_model(name):
    """Write a model from tags, of few trees. Its bulge is found on patches, and its hole on smoothing groups."""
    multiple_instance.FINAL_SIZE = multiple_instance.ForestSize(tree_count=4, max_sample_count=1000)
    rng = np.random.default_rng(0)
    shapes = {f"t{n}": generate_shape("tubes", n, n % 2 == 0, as_cloud=False)[0] for n in range(12)}
    shapes |= {f"b{n}": generate_block(rng, ["hole"] * (n % 2 == 0))[0] for n in range(12)}
    tags = {key: {"bulge" if key[0] == "t" else "hole": int(key[1:]) % 2 == 0} for key in shapes}
    sp.train(shapes, tags=tags, method="regions", embedding="semantic").save(STORED_DIRECTORY / f"{name}.model")
    model = sp.load_model(STORED_DIRECTORY / f"{name}.model")
    assert {detector.level for detector in model.estimator.detectors} == {"groups", "patches"}
    arrays = {}
    for key, shape in (("tube", shapes["t0"]), ("block", shapes["b0"].triangulate_faces())):
        vertices = shape.vertices.astype(np.float32)
        triangles = shape.faces.triangles.astype(np.int16)
        probability = model.segment(sp.Shape.from_arrays(vertices, triangles)).probability.astype(np.float16)
        arrays |= {f"{key}.vertices": vertices, f"{key}.triangles": triangles, f"{key}.probability": probability}
    np.savez_compressed(STORED_DIRECTORY / f"{name}.expected.npz", **arrays)


if __name__ == "__main__":
    write_chair_model("regions-3")
    write_instance_model("regions-instances-3")
    write_tag_model("regions-tags-3")
