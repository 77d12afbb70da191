"""Timing a feature at each size, and its row of the table."""

import os
import shutil
import subprocess
import sys
import time
from importlib import import_module
from importlib.util import find_spec

HEADER = "| Job | Sizes | Cold | Warm | Fastest peer | Ratio |\n|---|---|---|---|---|---|"


def command(*words, **settings):
    words = [sys.executable, "-m", "shapeparts", *map(str, words)]
    subprocess.run(words, check=True, capture_output=True, env=os.environ | settings)


def peer(name):
    return find_spec(name.partition(".")[0]) and import_module(name)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def fastest(call, budget=1):
    """Of up to nine calls, within about the budget."""
    times = [seconds(call)]
    while len(times) < 9 and sum(times) < budget:
        times.append(seconds(call))
    return min(times)


def cold(call):
    shutil.rmtree(os.environ["SHAPEPARTS_CACHE"], ignore_errors=True)
    return seconds(call)


def row(job, sizes, ours, peers=None, once=False):
    """`ours` and each of the `peers` take a size, and give the call to time. A peer may give its seconds instead."""
    colds, warms, rivals = [], [], []
    for size in sizes:
        colds.append(cold(call := ours(size)))
        warms.append(None if once else fastest(call))
        calls = {name: theirs(size) for name, theirs in (peers or {}).items() if theirs}
        times = {name: call if isinstance(call, float) else fastest(call) for name, call in calls.items()}
        rivals += [min(times.items(), key=lambda pair: pair[1])] if times else []
    names = "; ".join(dict.fromkeys(name for name, _ in rivals))
    ratios = (theirs / (warm or first) for (_, theirs), warm, first in zip(rivals, warms, colds, strict=False))
    cells = (
        job,
        "; ".join(f"{size:,}" for size in sizes),
        _times(colds),
        "" if once else _times(warms),
        names and f"{names}: {_times([theirs for _, theirs in rivals])}",
        "; ".join(f"{ratio:.{ratio < 10:d}f}" for ratio in ratios),
    )
    return f"| {' | '.join(cells)} |"


def _times(values):
    scale, unit = (1e3, "ms") if max(values) < 1 else (1, "s")
    return (
        "; ".join(f"{scale * value:,.{(scale * value < 10) + (scale * value < 1)}f}" for value in values) + f" {unit}"
    )
