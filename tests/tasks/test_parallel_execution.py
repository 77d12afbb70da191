"""Worker processes and a Dask cluster give the same results as threads."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from distributed import Client

import shapeparts as sp
from shapeparts.inference import runner
from shapeparts.runtime import workers
from shapeparts.runtime.ranks import get_local_rank

WORKER_COUNT = 2
STARTUP_TIMEOUT_SECONDS = 120
LOOPBACK_OPTIONS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


class Cluster(NamedTuple):
    address: str
    worker_processes: list[subprocess.Popen]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A Dask cluster on loopback, whose working directory differs from the client's."""
    working_directory = tmp_path_factory.mktemp("cluster")
    scheduler_path = working_directory / "scheduler.json"
    with ExitStack() as stack:

        def start_dask_process(*arguments):
            executable = Path(sys.executable).with_name("dask")
            command = executable, *arguments, *LOOPBACK_OPTIONS, "--scheduler-file", scheduler_path
            process = stack.enter_context(subprocess.Popen(command, cwd=working_directory, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start_dask_process("scheduler", "--port", "0")
        worker_processes = [start_dask_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(WORKER_COUNT)]
        with Client(scheduler_file=scheduler_path, set_as_default=False) as client:
            client.wait_for_workers(WORKER_COUNT, STARTUP_TIMEOUT_SECONDS)
        yield Cluster(json.loads(scheduler_path.read_text())["address"], worker_processes)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def disable_local_prediction(model, monkeypatch):
    """Make prediction raise in this process, so that any result comes from a worker."""
    monkeypatch.setattr(type(model.estimator), "predict", None)


def test_processes_write_same_files_as_threads(tag_model, few_chairs, tmp_path, monkeypatch):
    (few_chairs.shapes / "invalid.obj").write_text("f 1 2 3")
    monkeypatch.setattr(runner, "MAX_BATCH_SHAPES", 2)
    expected_rows = sp.segment(tag_model, few_chairs.shapes, tmp_path / "threads", sheet=True)

    monkeypatch.setattr(workers, "MIN_BATCHES_FOR_PROCESSES", 1)
    monkeypatch.setattr(workers, "get_thread_count", lambda: WORKER_COUNT)
    disable_local_prediction(tag_model, monkeypatch)
    assert sp.segment(tag_model, few_chairs.shapes, tmp_path / "processes", sheet=True) == expected_rows
    assert read_files(tmp_path / "processes") == read_files(tmp_path / "threads")


def test_workers_on_one_machine_get_different_local_ranks(cluster):
    batch_count = 12
    list(workers.map_batches(time.sleep, [0.2] * batch_count, batch_count, cluster.address))
    with Client(cluster.address, set_as_default=False) as client:
        assert sorted(client.run(get_local_rank).values()) == list(range(WORKER_COUNT))


def test_cluster_results_match_local_results_after_worker_loss(cluster, tag_model, chairs, tmp_path, monkeypatch):
    killed_process = cluster.worker_processes[0]

    def kill_worker_during_run(stage, completed, total):
        if completed == 32:
            assert killed_process.poll() is None
            killed_process.kill()

    monkeypatch.setattr(runner, "MAX_BATCH_SHAPES", 4)
    monkeypatch.setattr(workers, "MIN_BATCHES_FOR_PROCESSES", 99)
    monkeypatch.chdir(chairs.root)  # the relative path must be resolved for the workers
    expected_rows = sp.segment(tag_model, "shapes", tmp_path / "local")

    disable_local_prediction(tag_model, monkeypatch)
    rows = sp.segment(
        tag_model, "shapes", tmp_path / "cluster", scheduler=cluster.address, progress=kill_worker_during_run
    )
    assert killed_process.wait(timeout=10) != 0
    assert rows == expected_rows
    assert read_files(tmp_path / "cluster") == read_files(tmp_path / "local")


def test_cluster_index_matches_local_index(cluster, tag_model, few_chairs, tmp_path, monkeypatch):
    expected_hits = sp.search(sp.index(tag_model, few_chairs.shapes, tmp_path / "local.index"), "c0")
    assert len(expected_hits) == 3
    disable_local_prediction(tag_model, monkeypatch)
    index = sp.index(tag_model, few_chairs.shapes, tmp_path / "cluster.index", scheduler=cluster.address)
    assert sp.search(index, "c0") == expected_hits


def test_cluster_preprocessing_gives_same_model(cluster, few_chairs):
    cluster_model = sp.train(few_chairs.shapes, labels=few_chairs.labels, effort=0.01, scheduler=cluster.address)
    local_model = sp.train(few_chairs.shapes, labels=few_chairs.labels, effort=0.01)
    assert cluster_model.serialize() == local_model.serialize()


@pytest.mark.parametrize("use_cluster", [False, True])
def test_worker_warning_is_logged_once_by_the_caller(use_cluster, cluster, tiny_model, tmp_path, monkeypatch, caplog):
    shape_path = tmp_path / "mesh.obj"
    shape_path.write_text("mtllib a.mtl\nusemtl a\nv 0 0 0\nv 1 0 0\nv 0 1 1\nvt 0 0\nf 1/1 2/1 3/1\n")
    (tmp_path / "a.mtl").write_text("newmtl a\nmap_Kd absent.png\n")
    monkeypatch.setattr(workers, "MIN_BATCHES_FOR_PROCESSES", 1)
    monkeypatch.setattr(workers, "get_thread_count", lambda: WORKER_COUNT)
    disable_local_prediction(tiny_model, monkeypatch)
    scheduler = cluster.address if use_cluster else None
    sp.segment(tiny_model, shape_path, tmp_path / "out", split=True, scheduler=scheduler)
    assert sum("absent.png" in message for message in caplog.messages) == 1


def test_directory_missing_on_worker_stops_run(tiny_model, tmp_path):
    request = runner.ShapeRequest("a", tmp_path / "unmounted/a.obj", file_signature="1:2:3")
    with pytest.raises(sp.InputError, match="cannot see"):
        next(runner.run_batches(tiny_model, [request], 1, print))


def test_invalid_scheduler_address_is_rejected(tiny_model, few_chairs, tmp_path):
    with pytest.raises(sp.InputError, match="No Dask scheduler"):
        sp.segment(tiny_model, few_chairs.shapes, tmp_path / "out", scheduler="nonsense://")
