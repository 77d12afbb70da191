"""How time and memory grow with a collection, and how speed grows with workers.

    python benchmarks/scale.py MODEL FOLDER TAGS_CSV [growth] [workers] [training]

The collections are links to the folder's shapes, repeated; TAGS_CSV has a name and a 1 or 0 on each row. Memory is the
peak, over the command and all its workers, of the proportional set size, which counts shared pages once.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import psutil
from distributed import LocalCluster

SIZES = 2000, 20_000


def measured(*words):
    """Seconds, megabytes, and the seconds of CPU that the command's own process took."""
    start, peak, own = time.perf_counter(), 0, 0
    command = sys.executable, "-m", "shapeparts", *map(str, words)
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            peak = max(peak, sum(one.memory_full_info().pss for one in [process, *process.children(recursive=True)]))
            own = sum(process.cpu_times()[:2])
            process.wait(0.5)
    assert process.returncode == 0, command
    return time.perf_counter() - start, peak / 1e6, own


def bytes_in(path):
    return sum(file.stat().st_size for file in ([path] if path.is_file() else path.rglob("*")))


def main(work, model, folder, tags, *jobs):
    said = dict(line.split(",") for line in Path(tags).read_text().split()[1:])
    paths = [path.resolve() for path in sorted(Path(folder).iterdir()) if path.stem in said]

    @cache
    def collection(size):
        (root := work / f"shapes{size}").mkdir()
        for n, path in enumerate(chosen := list(islice(cycle(paths), size))):
            (root / f"s{n}{path.suffix}").symlink_to(path)
        (root / "tags.csv").write_text("shape,part\n" + "".join(f"s{n},{said[p.stem]}\n" for n, p in enumerate(chosen)))
        return root

    for job in jobs or ("growth", "workers", "training"):
        for verb, size in ((verb, size) for verb in ("segment", "index") for size in SIZES if job == "growth"):
            seconds, megabytes, own = measured(verb, model, collection(size), "-o", out := work / f"{verb}{size}")
            print(f"{verb} {size}: {seconds:.1f} s ({own:.1f} s of CPU in the command), {megabytes:.0f} MB;", end=" ")
            print(f"{bytes_in(out) / size / 1e3:.1f} kB a shape", flush=True)
        for count in (1, 2) if job == "workers" else ():
            with LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as team:
                words = "segment", model, collection(SIZES[1]), "-o", work / f"on{count}"
                seconds = measured(*words, "--scheduler", team.scheduler_address)[0]
            print(f"{count} worker(s): {seconds:.1f} s for {SIZES[1]}", flush=True)
        if job == "training":
            root = collection(SIZES[1])
            seconds, megabytes, _ = measured("train", root, "--tags", root / "tags.csv", "-o", work / "new.model")
            print(f"train {SIZES[1]}: {seconds:.0f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SHAPEPARTS_CACHE"]:
        main(Path(os.environ["SHAPEPARTS_CACHE"]), *sys.argv[1:])
