"""The page's HTTP API. Shapes are identified by index, so no request contains a file path."""

from http import HTTPStatus
from typing import Any

import numpy as np
from flask import Blueprint, Response, abort, request

from shapeparts.tasks.studio.annotator import Camera
from shapeparts.tasks.studio.workspace import Workspace

MIN_FRAME_SIZE = 64  # pixels
MAX_FRAME_SIZE = 1400
MIN_ZOOM = 0.1
MAX_ZOOM = 100

type JsonObject = dict[str, Any]


def create_api_blueprint(workspace: Workspace) -> Blueprint:
    """Return routes below /api that parse each request and delegate to `workspace`."""
    api = Blueprint("api", __name__, url_prefix="/api")

    @api.url_value_preprocessor
    def validate_shape_index(endpoint: str | None, url_values: JsonObject | None) -> None:
        if url_values and url_values["shape_index"] >= len(workspace.shape_names):
            abort(HTTPStatus.NOT_FOUND)

    @api.get("/state")
    def get_state() -> JsonObject:
        return workspace.get_state()

    @api.get("/job")
    def get_job_status() -> JsonObject:
        return workspace.get_job_status()

    @api.get("/tile/<int:shape_index>")
    def get_tile(shape_index: int) -> Response:
        image = workspace.get_tile(shape_index, int(request.args["part"]), int(request.args["azimuth"]))
        return Response(image, mimetype="image/png", headers={"Cache-Control": "private, max-age=3600"})

    @api.post("/tag/<int:shape_index>")
    def set_tag(shape_index: int) -> JsonObject:
        body = request.get_json()
        value = None if body["has"] is None else bool(body["has"])
        workspace.set_tag(shape_index, body["part"], value, float(body["timestamp"]))
        return {}

    @api.post("/view/<int:shape_index>")
    def render_view(shape_index: int) -> Response:
        body = request.get_json()
        camera = _parse_camera(body["camera"])
        size = int(np.clip(body["size"], MIN_FRAME_SIZE, MAX_FRAME_SIZE))
        image = workspace.render_view(shape_index, camera, size, tuple(body["parts"]), float(body["threshold"]))
        undo_count = workspace.get_undo_count(shape_index)
        return Response(image, mimetype="image/jpeg", headers={"Undo-Count": str(undo_count)})

    @api.post("/paint/<int:shape_index>")
    def paint_stroke(shape_index: int) -> JsonObject:
        body = request.get_json()
        stroke = np.array(body["stroke"], float).reshape(-1, 2)
        workspace.paint_stroke(shape_index, _parse_camera(body["camera"]), stroke, float(body["radius"]), body["label"])
        return {}

    @api.post("/accept/<int:shape_index>")
    def accept_prediction(shape_index: int) -> JsonObject:
        workspace.accept_prediction(shape_index, float(request.get_json()["threshold"]))
        return {}

    @api.post("/undo/<int:shape_index>")
    def undo_edit(shape_index: int) -> JsonObject:
        workspace.undo_edit(shape_index)
        return {}

    @api.post("/train")
    def start_training() -> JsonObject:
        workspace.start_training(request.get_json()["source"])
        return {}

    @api.post("/export")
    def start_export() -> JsonObject:
        body = request.get_json()
        workspace.start_export(str(body["formats"]), bool(body["split"]))
        return {}

    @api.post("/cancel")
    def cancel_job() -> JsonObject:
        workspace.cancel_job()
        return {}

    @api.post("/search/<int:shape_index>")
    def search_shapes(shape_index: int) -> list[JsonObject]:
        body = request.get_json()
        return workspace.search_shapes(shape_index, body["part"], body["by"], body["farthest"])

    @api.post("/map")
    def compute_map() -> list[JsonObject]:
        body = request.get_json()
        return workspace.compute_map(body["part"], body["by"])

    return api


def _parse_camera(values: JsonObject) -> Camera:
    camera = Camera(
        azimuth=float(values["azimuth"]),
        elevation=float(values["elevation"]),
        zoom=float(values["zoom"]),
        pan_right=float(values["right"]),
        pan_up=float(values["up"]),
    )
    if not MIN_ZOOM <= camera.zoom <= MAX_ZOOM:
        abort(HTTPStatus.BAD_REQUEST)
    return camera
