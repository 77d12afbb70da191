"""The studio's whole workflow, in Chromium against the real server."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from chair_dataset import write_chair_dataset
from playwright.sync_api import expect, sync_playwright

UI_TIMEOUT_MS = 60_000
TRAINING_TIMEOUT_MS = 600_000
# Both must be displayed as text.
MARKUP_SHAPE_NAME = "c9<img src=x onerror=alert(1)>"
MARKUP_PART_NAME = "<b>arm</b>"

FIND_ORANGE_PIXELS_SCRIPT = """image => {
    const size = 200;
    const context = new OffscreenCanvas(size, size).getContext("2d");
    context.drawImage(image, 0, 0, size, size);
    const rgba = context.getImageData(0, 0, size, size).data;
    const positions = [];
    for (let i = 0; i < size * size; i++) {
        const redMinusBlue = rgba[4 * i] - rgba[4 * i + 2];
        if (redMinusBlue > 70) positions.push([(i % size + 0.5) / size, (Math.floor(i / size) + 0.5) / size]);
    }
    return positions;
}"""


@pytest.fixture
def shape_directory(tmp_path):
    """24 untagged chairs. Those with an even index have armrests."""
    directory = write_chair_dataset(tmp_path / "chairs", count=24, seed=4).shapes
    (directory / "c9.obj").rename(directory / f"{MARKUP_SHAPE_NAME}.obj")
    return directory


@pytest.fixture
def start_server(shape_directory):
    """A function that runs `shapeparts studio`, and returns its process and its URL."""
    processes = []

    def start_process():
        command = [sys.executable, "-m", "shapeparts", "studio", shape_directory, "--no-browser"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        processes.append(process)
        return process, process.stdout.readline().split()[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def page():
    """A browser page. An uncaught exception or an alert in it fails the test."""
    chromium_path = shutil.which("chromium")
    assert chromium_path, "This test needs Chromium on the PATH. .ci/run installs it."
    unexpected_events = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path).new_page()
        page.on("pageerror", lambda error: unexpected_events.append(error))
        page.on("dialog", lambda dialog: unexpected_events.append(dialog))
        page.set_default_timeout(UI_TIMEOUT_MS)
        expect.set_options(timeout=UI_TIMEOUT_MS)
        yield page
    assert unexpected_events == []


def find_part_pixels(page, selector):
    """Return the (x, y) positions, in image widths, that have the first part's color in the image at `selector`."""
    page.wait_for_function("selector => document.querySelector(selector)?.naturalWidth > 0", arg=selector)
    return page.eval_on_selector(selector, FIND_ORANGE_PIXELS_SCRIPT)


def tag_all_shapes(page, shape_directory):
    page.fill("#new-part input", MARKUP_PART_NAME)
    page.keyboard.press("Enter")
    page.click(".card >> text=Has")
    page.keyboard.press("ArrowRight")
    for name in sorted(path.stem for path in shape_directory.glob("*.obj"))[1:]:
        chair_index = int(re.search(r"\d+", name)[0])
        page.keyboard.press("y" if chair_index % 2 == 0 else "n")
    page.reload()
    expect(page.locator("#parts")).to_have_text(MARKUP_PART_NAME)


def filter_by_name(page):
    page.fill("#filter", "c9")
    expect(page.locator(".caption")).to_have_text(MARKUP_SHAPE_NAME)
    page.fill("#filter", "")


def train_after_cancellation(page):
    page.click("#train")
    page.click("#cancel")
    expect(page.locator("#message")).to_have_text("Cancelled.")
    page.click("#train")
    expect(page.locator("#message")).to_contain_text("Trained.", timeout=TRAINING_TIMEOUT_MS)
    expect(page.locator("#counts")).to_contain_text("12 has · 12 lacks")
    assert len(find_part_pixels(page, "img[title=c0]")) > 100
    assert find_part_pixels(page, "img[title=c1]") == []


def paint_background_over_prediction(page, shape_directory):
    page.click("img[title=c0]")
    predicted_pixels = find_part_pixels(page, "#frame")
    page.click("#palette >> text=No part")
    page.click("#tools >> text=Brush")
    page.fill("#size", "0.1")
    x, y = predicted_pixels[len(predicted_pixels) // 2]
    box = page.locator("#frame").bounding_box()
    page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])
    expect(page.locator("#undo")).to_be_enabled()
    page.reload()
    assert len(find_part_pixels(page, "#frame")) < 0.9 * len(predicted_pixels)
    assert set((shape_directory / "labels/c0.seg").read_text().split()) == {"other", "?"}


def browse_search_and_map(page):
    page.click("nav >> text=Search")
    expect(page.locator("#hits .card")).to_have_count(12)
    page.click("nav >> text=Map")
    expect(page.locator("#map-grid img")).to_have_count(12)


def export_labels(page, shape_directory):
    page.click("#export")
    page.check("[value=seg]")
    page.click("dialog >> text='Export'")
    expect(page.locator("#message")).to_contain_text("Wrote 24 shapes")
    painted_labels = np.array((shape_directory / "labels/c0.seg").read_text().split())
    exported_labels = np.array((shape_directory / "studio/export/c0.seg").read_text().split())
    assert set(exported_labels[painted_labels == "other"]) == {"other"}
    assert MARKUP_PART_NAME in exported_labels


def test_tag_train_correct_restart_search_and_export(shape_directory, start_server, page):
    process, url = start_server()
    page.goto(url)
    tag_all_shapes(page, shape_directory)
    filter_by_name(page)
    train_after_cancellation(page)
    paint_background_over_prediction(page, shape_directory)

    page.wait_for_load_state("networkidle")  # the page would report an interrupted request as an error
    process.kill()
    _, url = start_server()
    page.goto(url)
    expect(page.locator(".card").first).to_contain_text("labelled")
    expect(page.locator("#export")).to_be_enabled()
    browse_search_and_map(page)
    export_labels(page, shape_directory)
