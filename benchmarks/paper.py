"""Tags2Parts' Tables 2 to 7 and their plots, and the dense recipe beside the default.

    python benchmarks/paper.py tags COLLECTION LABEL COUNT -o OUT     Tables 2 to 6
    python benchmarks/paper.py labels COLLECTION... -o OUT            Table 7
    python benchmarks/paper.py beside COLLECTION LABEL COUNT -o OUT   the recipe and the default, on the same shapes

A collection has shapes/, labels/NAME.seg and a splits.csv with the columns name and split. COUNT training shapes are
tagged from their labels. With no options all is as published, which takes weeks on a CPU; --sparse, --grid and --effort
scale it down. Models are kept in OUT, so a run that is cut short goes on from where it was.
"""

import argparse
import logging
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.transform import Rotation
from supervision import Labelled

import shapeparts as sp
from shapeparts.core.metrics import ScoreAccumulator, compute_auc
from shapeparts.core.supervision import OTHER
from shapeparts.geometry.sampling import interpolate_to_elements, sample_surface
from shapeparts.io.collection import Collection
from shapeparts.io.formats import ply
from shapeparts.methods.published.tags2parts import baselines
from shapeparts.methods.published.tags2parts.config import VARIANTS
from shapeparts.methods.training_set import load_training_set
from shapeparts.render.plots import save_curves

DEEP = "3dui", "2dui", "1dui", "3du", "2du", "1du", "hourglass"
MOST_TESTED = 300


class Bench:
    def __init__(self, options):
        self.out, self.paper = options.out, sp.Paper(grid=options.grid, sparse=options.sparse)
        self.options = {"effort": options.effort, "seed": options.seed}
        self.out.mkdir(parents=True, exist_ok=True)

    def kept(self, name, train):
        if not (path := self.out / f"{name}.model").exists():
            start, used = time.perf_counter(), time.process_time()
            train().save(path)
            seconds, used = time.perf_counter() - start, time.process_time() - used
            print(f"Trained {name} in {seconds:.0f} s, using {used:.0f} s of CPU.", flush=True)
        return sp.load_model(path)

    def report(self, name, lines):
        (self.out / f"{name}.md").write_text(text := "".join(f"| {' | '.join(line)} |\n" for line in lines))
        print(name, text, sep="\n", flush=True)


class Task(Bench):
    def __init__(self, options):
        super().__init__(options)
        folder, self.part, count = options.words
        self.data, self.tags = Labelled(folder), self.out / "tags.csv"
        self.train, self.test = (
            self.data.train[: int(count)],
            (self.data.test + self.data.train[int(count) :])[:MOST_TESTED],
        )
        self.truth = {name: self.data.labels(name) == self.part for name in self.train + self.test}
        self.shapes = {name: sp.load(self.data.paths[name]) for name in self.truth}
        self.paths = [self.data.paths[name] for name in self.train]
        self.tags.write_text(f"shape,{self.part}\n" + "".join(f"{n},{self.truth[n].any():d}\n" for n in self.train))

    def model(self, **changes):
        recipe = replace(self.paper, **changes)
        name = f"{recipe.variant}-pooling{recipe.pooling}"
        return self.kept(name, lambda: sp.train(self.paths, tags=self.tags, recipe=recipe, **self.options))

    def supervised(self):
        examples = load_training_set(Collection(self.paths), self.tags, self.data.folder / "labels")
        return self.kept("single-branch", lambda: baselines.single_branch(examples, self.paper, **self.options))

    def results(self, model, names):
        return model.segment_many([self.shapes[name] for name in names])

    def scores(self, names, probabilities, has):
        scorer = ScoreAccumulator([self.part], other_is_background=True)
        for name, probability, said in zip(names, probabilities, has, strict=True):
            truth, label = np.where(self.truth[name], 0, OTHER), np.where(said & (probability[:, 0] >= 0.5), 0, -1)
            scorer.add_shape(truth, self.shapes[name].weights, probability, label, said)
        return scorer.compute_scores()

    def scored(self, model, names, classifier=None):
        results = self.results(model, names)
        judged = self.results(classifier, names) if classifier else results
        return self.scores(names, [result.probability for result in results], [result.has for result in judged])

    def distinction(self, scale):
        shapes, has = [self.shapes[n] for n in self.train], np.array([self.truth[n].any() for n in self.train])
        samples = list(map(sample_surface, shapes))
        found = baselines.distinction([sample.points for sample in samples], has, scale)
        return self.scores(
            self.train,
            map(interpolate_to_elements, shapes, samples, (f[:, None] for f in found), strict=False),
            has[:, None],
        )

    def table(self, number, rows):
        curves = {name: scores.paper_curves[self.part] for name, scores in rows.items()}
        save_curves(self.out / f"table{number}.png", {f"Table {number}": curves}, list(curves))
        lines = [
            [name, f"{compute_auc(curve):.2f}", f"{rows[name].parts[self.part].tag_accuracy:.2f}"]
            for name, curve in curves.items()
        ]
        self.report(f"table{number}", [["Method", "AUC", "Has/lacks"], ["---"] * 3, *lines])


def tags(options):
    task = Task(options)
    wu, train = task.model(), task.train
    first = {"WU-Net, symmetrised": task.scored(wu, train)}
    ablated = {"WU-Net": "3su", "W-Net": "2su", "V-Net": "1su", "No skips": "no-skips"}
    models = {
        name: replace(m := task.model(variant=v), paper=replace(m.paper, symmetrise=False))
        for name, v in ablated.items()
    }
    models["Gradient saliency, symmetrised"] = baselines.Saliency(**vars(wu))
    task.table(2, first | {name: task.scored(model, train) for name, model in models.items()})
    strong = task.supervised()
    judges = {"Supervised, no classifier": None, "Supervised, with classifier": wu}
    rows = {name: task.scored(strong, task.test, judge) for name, judge in judges.items()}
    task.table(4, {"WU-Net, symmetrised": task.scored(wu, task.test)} | rows)
    task.table(5, first | {f"SF {scale}": task.distinction(scale) for scale in baselines.SCALES})
    task.table(6, {f"Pooling {size}": task.scored(task.model(pooling=size), train) for size in (2, 1, 4, 8)})
    task.table(3, first | {variant: task.scored(task.model(variant=variant), train) for variant in DEEP})
    shape = next(task.shapes[name] for name in train if task.truth[name].any())
    for figure, variant in (3, "3su"), (4, "1du"):
        sp.draw_layers(task.model(variant=variant), shape, task.out / f"figure{figure}.png")


def beside(options):
    task, keys = Task(options), ("paper_auc", "paper_auc_true_tags", "ap", "iou", "tag_accuracy")
    default = task.kept("default", lambda: sp.train(task.paths, tags=task.tags, seed=options.seed))
    lines = [["Recipe", "Shapes", *keys], ["---"] * (2 + len(keys))]
    for name, model in ("paper", task.model()), ("default", default):
        for split in "train", "test":
            scores = task.scored(model, getattr(task, split)).parts[task.part]
            lines.append([name, split, *(f"{getattr(scores, key):.3f}" for key in keys)])
    task.report("beside", lines)


def turned(paths, folder):
    folder.mkdir(exist_ok=True)
    for path, turn in zip(paths, Rotation.random(len(paths), rng=len(paths)).as_matrix(), strict=True):
        shape = sp.load(path)
        moved = sp.Shape(shape.vertices @ turn, shape.faces)
        (folder / f"{path.stem}.ply").write_bytes(ply.encode_ply(moved, np.zeros(len(shape), int)))
    return [folder / f"{path.stem}.ply" for path in paths]


def labels(options):
    bench, accuracies = Bench(options), {}
    variants = [name for name in VARIANTS if name[0].isdigit()]
    for data in map(Labelled, options.words):
        aligned, truth = [data.paths[name] for name in data.train + data.test], data.folder / "labels"
        count = min(250, len(aligned) // 2)  # half and half, as in the paper
        for pose, paths in (
            ("aligned", aligned[: 2 * count]),
            ("turned", turned(aligned[: 2 * count], bench.out / data.folder.name)),
        ):
            row = accuracies[f"{data.folder.name}, {pose}"] = []
            for recipe in (replace(bench.paper, variant=variant) for variant in variants):
                train = partial(sp.train, paths[:count], labels=truth, recipe=recipe, **bench.options)
                model = bench.kept(f"{data.folder.name}-{pose}-{recipe.variant}", train)
                row.append(100 * sp.evaluate(model, paths[count:], truth).accuracy)
    rows = [[name, *(f"{value:.1f}" for value in row)] for name, row in accuracies.items()]
    bench.report("table7", [["Shapes", *variants], ["---"] * (1 + len(variants)), *rows])
    axes = Figure((8, 4.6), layout="constrained").add_subplot(title="Table 7", ylabel="Accuracy (%)")
    axes.plot(variants, np.transpose(list(accuracies.values())), "o", label=list(accuracies))
    axes.legend().figure.savefig(bench.out / "table7.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["tags", "labels", "beside"])
    parser.add_argument("words", nargs="+")
    parser.add_argument("--out", "-o", type=Path, required=True)
    parser.add_argument("--grid", type=int, default=64)
    parser.add_argument("--sparse", action="store_true")
    parser.add_argument("--effort", type=float, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    {"tags": tags, "labels": labels, "beside": beside}[arguments.job](arguments)
