"""Each kind of training and segmenting on a CUDA GPU, beside this machine's CPU and the dense baseline on that GPU.

    python benchmarks/gpu.py COLLECTION LABEL COUNT MESH_COLLECTION

COUNT training shapes are tagged from their labels. A collection is as in supervision.py.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import dense
import torch
from supervision import Labelled
from timing import measure_best_time

import shapeparts as sp


def trained(shapes, **options):
    """The model, the seconds in all, and those for each step."""
    times, start = [], time.perf_counter()
    model = sp.train(
        shapes, progress=lambda stage, *_: stage == "Training" and times.append(time.perf_counter()), **options
    )
    return model, time.perf_counter() - start, (times[-1] - times[2]) / (len(times) - 3)


def main(work, folder, label, count, mesh_folder):
    data, meshes = Labelled(folder), sorted(Path(mesh_folder, "shapes").iterdir())
    train, test = ([data.paths[name] for name in names] for names in (data.train[: int(count)], data.test))
    (tags := work / "tags.csv").write_text(
        f"shape,{label}\n" + "".join(f"{p.stem},{label in data.labels(p.stem):d}\n" for p in train)
    )
    labels, mesh_labels = data.folder / "labels", Path(mesh_folder, "labels")
    step = dense.step_seconds("cuda")
    print(f"{torch.cuda.get_device_name()}: a dense step takes {1e3 * step:.2f} ms a shape,", end=" ")
    print(f"and {dense.EPOCHS} epochs {step * dense.EPOCHS * len(train):.0f} s", flush=True)
    jobs = {
        "tags": (train, {"tags": tags}, test, labels),
        "labels": (train, {"labels": labels, "effort": 0.3}, test, labels),
        "patches": (meshes[:6], {"labels": mesh_labels}, meshes[6:10], mesh_labels),
        "paper, dense": (train[:20], {"labels": labels, "recipe": "paper", "effort": 0.04}, test[:10], labels),
    }
    for name, (shapes, options, others, truth) in jobs.items():
        for device in "cuda", "cpu":
            sp.train(shapes, **options | {"effort": 0.004}, device=device)
            model, seconds, each = trained(shapes, device=device, **options)
            scores, loaded = sp.evaluate(model, others, truth), list(map(sp.load, others[:64]))
            quality = f"AP {scores.parts[label].ap:.3f}" if name == "tags" else f"accuracy {scores.accuracy:.3f}"
            per_shape = measure_best_time(lambda: model.segment_many(loaded), 2) / len(loaded)  # noqa: B023
            print(f"{name} on {device}: trains in {seconds:.1f} s, {1e3 * each:.1f} ms a step;", end=" ")
            print(f"segments in {1e3 * per_shape:.1f} ms; {quality}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SHAPEPARTS_CACHE"]:
        main(Path(os.environ["SHAPEPARTS_CACHE"]), *sys.argv[1:])
