"""The studio's access control and edits, through Flask's in-process test client."""

import logging
import mimetypes
import threading

import numpy as np
import pytest
from waitress.server import BaseWSGIServer

import shapeparts as sp
from shapeparts.apps.studio.server import create_app
from shapeparts.core.metrics import HeldOutScore
from shapeparts.io.labels import read_labels
from shapeparts.tasks.studio.worker import format_held_out_score
from shapeparts.tasks.studio.workspace import Workspace

CAMERA = {"azimuth": 35, "elevation": 22, "zoom": 1, "right": 0, "up": 0}
HORIZONTAL_STROKE = [[0, 0.5], [1, 0.5]]


@pytest.fixture
def client(few_chairs):
    """An authenticated client."""
    label_directory = few_chairs.root / "painted"
    workspace = Workspace(few_chairs.shapes, None, few_chairs.tags, label_directory, few_chairs.root / "work")
    client = create_app(workspace, "secret").test_client()
    client.get("/?key=secret")
    return client


def paint_shape(client, label, radius=0.05, camera=CAMERA):
    """Paint across c1, which is tagged as lacking armrests."""
    body = {"camera": camera, "stroke": HORIZONTAL_STROKE, "radius": radius, "label": label}
    return client.post("/api/paint/1", json=body)


def test_requests_need_the_access_key(client):
    response = client.get("/api/state")
    assert response.status_code == 200
    assert "default-src 'self'" in response.headers["Content-Security-Policy"]
    assert client.application.test_client().get("/api/state").status_code == 403
    assert client.application.test_client().get("/?key=guess").status_code == 403


def test_foreign_host_or_origin_is_rejected(client):
    assert client.get("/api/state?key=secret", headers={"Host": "elsewhere.test"}).status_code == 400
    for headers in (
        {"Origin": "http://elsewhere.test"},
        {"Origin": "http://localhost:1"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.post("/api/cancel", json={}, headers=headers).status_code == 403


def test_only_page_files_and_existing_shapes_are_served(client):
    assert client.get("/page/main.js").status_code == 200
    assert client.get("/api/tile/7?part=0&azimuth=0").mimetype == "image/png"
    for path in "/page/../server.py", "/page/%2e%2e/server.py", "/api/tile/8?part=0&azimuth=0", "/tags.csv":
        assert client.get(path).status_code == 404


@pytest.mark.parametrize(
    ("path", "expected"), [("/", "text/html"), ("/page/main.js", "text/javascript"), ("/page/studio.css", "text/css")]
)
def test_mime_types_do_not_come_from_the_system(client, monkeypatch, path, expected):
    mimetypes.init()
    for suffix in ".html", ".js", ".css":
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert client.get(path).mimetype == expected


def test_server_runs_while_browser_command_blocks(few_chairs, monkeypatch):
    barrier = threading.Barrier(2, timeout=60)  # it breaks unless the browser and the server are running at once

    def run_server(server):
        barrier.wait()
        server.close()

    monkeypatch.setattr("webbrowser.open", lambda url: barrier.wait())
    monkeypatch.setattr(BaseWSGIServer, "run", run_server)
    sp.open_studio(few_chairs.shapes)
    assert not barrier.broken


def test_tag_warnings_are_enabled_after_the_server_stops(few_chairs, monkeypatch):
    monkeypatch.setattr(BaseWSGIServer, "run", BaseWSGIServer.close)
    sp.open_studio(few_chairs.shapes, browser=False)
    assert logging.getLogger("shapeparts.io.tags.reader").isEnabledFor(logging.WARNING)


def test_held_out_score_is_shown_as_counts():
    score = HeldOutScore("arm", true_positive_count=2, positive_count=2, true_negative_count=3, negative_count=4)
    assert format_held_out_score(score) == (
        "arm: has/lacks is correct for 5 of 6 held-out shapes (2 of 2 that have it, 3 of 4 that lack it)."
    )


def test_reordered_tag_requests_apply_the_latest_timestamp(client):
    client.post("/api/tag/0", json={"part": "armrest", "has": False, "timestamp": 2})
    client.post("/api/tag/0", json={"part": "armrest", "has": True, "timestamp": 1})
    assert client.get("/api/state").json["parts"][0]["tags"][0] is False


def test_invalid_part_name_or_zoom_is_rejected(client):
    for part in "=1+1", "?", "", " arm", "a\nb", "a" * 61:
        assert client.post("/api/tag/0", json={"part": part, "has": True, "timestamp": 1}).status_code == 400
        assert paint_shape(client, part).status_code == 400
    assert paint_shape(client, "armrest", camera=CAMERA | {"zoom": 0}).status_code == 400
    assert client.get("/api/state").json["labeled"] == []


@pytest.mark.parametrize("radius", [0, 0.05], ids=["patch", "brush"])
def test_painting_labels_the_stroke_and_corrects_the_tag(client, few_chairs, radius):
    paint_shape(client, "armrest", radius)
    shape = sp.load(few_chairs.shapes / "c1.obj")
    labels = read_labels(few_chairs.root / "painted/c1.seg", shape)
    is_painted = labels.codes == 0
    assert labels.names == ["armrest"]
    assert 0.01 < shape.weights @ is_painted < 0.6
    heights = shape.compute_element_centers(np.flatnonzero(is_painted))[:, 1] - shape.vertices[:, 1].min()
    assert 0.3 < np.median(heights) / np.ptp(shape.vertices[:, 1]) < 0.7
    assert "c1,1" in few_chairs.tags.read_text()
    assert client.get("/api/state").json["labeled"] == [1]


def test_undo_restores_each_earlier_label_file(client, few_chairs):
    label_path = few_chairs.root / "painted/c1.seg"
    versions = []
    for label in "armrest", "other":
        paint_shape(client, label)
        paint_shape(client, label)  # changes nothing, so it adds no undo step
        versions.append(label_path.read_bytes())
    paint_shape(client, None)
    assert not label_path.exists()
    for expected_content in reversed(versions):
        client.post("/api/undo/1", json={})
        assert label_path.read_bytes() == expected_content
    client.post("/api/undo/1", json={})
    assert not label_path.exists()


def test_jobs_without_their_inputs_are_rejected(client, few_chairs):
    few_chairs.tags.write_text("shape,armrest\nc0,1\nc1,0\nc2,1\n")
    assert "Tag at least 2" in client.post("/api/train", json={"source": "tags"}).json["error"]
    assert "No shape is labelled" in client.post("/api/train", json={"source": "labels"}).json["error"]
    assert "Train a model" in client.post("/api/export", json={"formats": "seg", "split": False}).json["error"]
    assert client.get("/api/job").json == {}
