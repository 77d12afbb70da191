"""The requests of the studio's page, sent to a real server on loopback. Sizes are shape counts."""

import json
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count

from cases.inputs import SHAPE_COUNTS
from cases.table import measure_row

POLL_INTERVAL_SECONDS = 0.1
CAMERA = {"azimuth": 35, "elevation": 22, "zoom": 1, "right": 0, "up": 0}
VIEW_BODY = {"camera": CAMERA, "size": 700, "threshold": 0.5, "parts": ["armrest"]}
STROKE_BODY = {"camera": CAMERA, "stroke": [[0.5, 0.5], [0.5, 0.6]], "radius": 0.05}
QUERY_BODY = {"part": "armrest", "by": "distance", "farthest": False}


class StudioClient:
    """An HTTP client that exchanges the access key in `login_url` for a cookie."""

    def __init__(self, login_url):
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        with self._opener.open(login_url) as response:
            self._base_url = response.url

    def send_request(self, route, body=None):
        """GET `route`, or POST `body` to it as JSON. Return the response's bytes."""
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"{self._base_url}api/{route}", content, {"Content-Type": "application/json"})
        with self._opener.open(request) as response:
            return response.read()

    def run_job(self, route, body):
        self.send_request(route, body)
        self.wait_for_job()

    def wait_for_job(self):
        while True:
            status = json.loads(self.send_request("job"))
            if status.get("failed"):
                raise RuntimeError(f"The studio's job failed: {status['message']}")
            if not status["running"]:
                return
            time.sleep(POLL_INTERVAL_SECONDS)


@contextmanager
def start_studio(directory, model_path):
    """Serve the dataset in `directory`, and yield a `StudioClient`."""
    command = [sys.executable, "-m", "shapeparts", "studio", directory / "shapes", "--model", model_path]
    command += ["--tags", directory / "tags.csv", "--labels", directory / "painted", "--work", directory / "work"]
    command += ["--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield StudioClient(server.stdout.readline().split()[-1])
        finally:
            server.terminate()


def build_paint_body(request_index):
    return STROKE_BODY | {"label": None if request_index % 2 else "armrest"}


def build_tag_body(request_index):
    return {"part": "armrest", "has": True if request_index % 2 else None, "timestamp": time.time()}


def measure_request_rows(clients):
    request_counter = count()

    def measure_request_row(title, route_template, build_body=lambda request_index: None):
        """Consecutive requests differ in their shape index or their body, so that no response is cached."""

        def send_next_request(shape_count):
            request_index = next(request_counter)
            route = route_template.format(shape_index=request_index % shape_count)
            clients[shape_count].send_request(route, build_body(request_index))

        return measure_row(title, SHAPE_COUNTS, lambda shape_count: partial(send_next_request, shape_count))

    yield measure_request_row("The gallery's state", "state")
    yield measure_request_row("A tile", "tile/{shape_index}?part=0&azimuth=35")
    yield measure_request_row("A frame of 700 pixels; cold loads the model", "view/0", lambda _: VIEW_BODY)
    yield measure_request_row("Open another shape", "view/{shape_index}", lambda _: VIEW_BODY)
    yield measure_request_row("Paint", "paint/0", build_paint_body)
    yield measure_request_row("Tag", "tag/0", build_tag_body)
    yield measure_request_row("Search", "search/2", lambda _: QUERY_BODY)
    yield measure_request_row("Map", "map", lambda _: QUERY_BODY)


def measure_rows(inputs):
    model_path = inputs.tag_model_path
    clients = {}

    def open_and_index(directory, shape_count):
        clients[shape_count] = stack.enter_context(start_studio(directory, model_path))
        clients[shape_count].wait_for_job()

    def prepare_startup(shape_count):
        directory = shutil.copytree(inputs.prepare_chairs(shape_count), inputs.allocate_path())
        return partial(open_and_index, directory, shape_count)

    def prepare_export(shape_count):
        return partial(clients[shape_count].run_job, "export", {"formats": "glb", "split": False})

    def prepare_training(shape_count):
        return partial(clients[shape_count].run_job, "train", {"source": "tags"})

    with ExitStack() as stack:
        yield measure_row("Open, and index with a model", SHAPE_COUNTS, prepare_startup, cold_only=True)
        yield from measure_request_rows(clients)
        yield measure_row("Export", SHAPE_COUNTS, prepare_export, cold_only=True)
        yield measure_row("Train, and index", SHAPE_COUNTS[:1], prepare_training, cold_only=True)
