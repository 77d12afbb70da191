"""The work on whole folders, by command and from Python. Sizes are shapes, of which half have the part.

A warm `sp.segment` or `sp.index` is a rerun, which finds that all is done.
"""

from functools import cache, partial

import numpy as np
from scipy.spatial import cKDTree
from sklearn.metrics import average_precision_score

import shapeparts as sp
from shapeparts.core.metrics import ScoreAccumulator
from shapeparts.tasks.map import LANDMARKS

from .inputs import SHAPES
from .table import command, fastest, row


def scoring():
    """Both are given the same 2,500 elements for each shape."""

    @cache
    def answers(size):
        rng = np.random.default_rng(0)
        return rng.random((size, 2500)) < 0.1, rng.random((size, 2500))

    def ours(size):
        scorer = ScoreAccumulator(["part"], other_is_background=True)
        for truth, score in zip(*answers(size), strict=True):
            scorer.add_shape(
                np.where(truth, 0, -2), np.ones(len(truth)), score[:, None], (score > 0.5) - 1, np.ones(1, bool)
            )
        return scorer.compute_scores()

    peers = {"scikit-learn, AP alone": lambda size: partial(average_precision_score, *map(np.ravel, answers(size)))}
    return row("All the scores, from arrays", SHAPES, lambda size: partial(ours, size), peers)


def rows(inputs):
    model, file = inputs.model, inputs.model_file

    def shapes(size):
        return inputs.chairs(size) / "shapes"

    for name in "segment", "index", "thumbnails":
        yield row(
            f"`{name}`",
            SHAPES,
            lambda n, name=name: partial(command, name, file, shapes(n), "-o", inputs.fresh()),
            once=True,
        )
        call = getattr(sp, name)
        yield row(
            f"`sp.{name}`",
            SHAPES,
            lambda n, call=call: partial(call, model, shapes(n), inputs.fresh()),
            once=name == "thumbnails",
        )
    truth = {size: inputs.chairs(size) / "labels" for size in SHAPES}
    yield row(
        "`evaluate`", SHAPES, lambda n: partial(command, "evaluate", file, shapes(n), "--labels", truth[n]), once=True
    )
    yield row("`sp.evaluate`", SHAPES, lambda n: partial(sp.evaluate, model, shapes(n), truth[n]), once=True)
    yield scoring()

    def tree_search(size):
        clouds = inputs.index(size).shelf(0).clouds[:, :3].mT.astype(float)
        trees = list(map(cKDTree, clouds))
        pairs = list(zip(trees, clouds, strict=True))
        return lambda: np.argsort([t.query(clouds[0])[0].mean() + trees[0].query(c)[0].mean() for t, c in pairs])

    def tree_map(size):
        count = len(inputs.index(size).shelf(0).names)
        return fastest(tree_search(size)) / count * min(count, LANDMARKS) ** 2 / 2

    jobs = {
        "search": (sp.search, ["c0"], {"SciPy's k-d trees": tree_search}),
        "interpolate": (sp.interpolate, ["c0", "c2"], {"SciPy's k-d trees": lambda n: 2 * fastest(tree_search(n))}),
        "map": (sp.map_parts, [], {"its distances by k-d trees, extrapolated": tree_map}),
    }

    def by_api(call, words, size):
        return partial(call, sp.Index(inputs.index(size).path), *words)

    def by_command(name, words, size):
        return partial(command, name, inputs.index(size).path, *words)

    for name, (call, words, peers) in jobs.items():
        yield row(f"`sp.{call.__name__}`", SHAPES, partial(by_api, call, words), peers)
        yield row(f"`{name}`, with its picture", SHAPES, partial(by_command, name, words))
    pair = shapes(6) / "c0.obj", shapes(6) / "c2.obj"
    yield row("`match`", [2], lambda _: partial(command, "match", file, *pair))
