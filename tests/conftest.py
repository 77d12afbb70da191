from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import shapeparts as sp
from shapeparts.apps.cli import main
from shapeparts.apps.demo.chairs import PARTS, generate_chair
from shapeparts.io.formats import obj

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@dataclass
class Chairs:
    """Generated chairs on disk: every other one has armrests."""

    root: Path

    def __post_init__(self):
        self.shapes, self.labels, self.tags = self.root / "shapes", self.root / "labels", self.root / "tags.csv"

    def write(self, count, seed):
        rng = np.random.default_rng(seed)
        self.shapes.mkdir(parents=True)
        self.labels.mkdir()
        for n in range(count):
            shape, truth = generate_chair(rng, armrests=n % 2 == 0)
            (self.shapes / f"c{n}.obj").write_bytes(obj.encode_obj(shape, np.zeros(len(shape), int), ["chair"]))
            (self.labels / f"c{n}.seg").write_text("\n".join(PARTS[part] for part in truth))
        self.tags.write_text("shape,armrest\n" + "".join(f"c{n},{1 - n % 2}\n" for n in range(count)))
        return self


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHAPEPARTS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def chairs(tmp_path_factory):
    return Chairs(tmp_path_factory.mktemp("chairs")).write(120, seed=1)


@pytest.fixture(scope="session")
def held_out_chairs(tmp_path_factory):
    return Chairs(tmp_path_factory.mktemp("unseen")).write(16, seed=2)


@pytest.fixture
def few_chairs(tmp_path):
    """A collection that a test may change."""
    return Chairs(tmp_path / "few").write(8, seed=3)


@pytest.fixture(scope="session")
def tag_model(chairs):
    return sp.train(chairs.shapes, tags=chairs.tags, effort=0.4)


@pytest.fixture(scope="session")
def label_model(chairs):
    return sp.train(chairs.shapes, labels=chairs.labels, effort=0.2)


@pytest.fixture(scope="session")
def patch_model(chairs):
    return sp.train([chairs.shapes / f"c{n}.obj" for n in range(12)], labels=chairs.labels, effort=0.5)


@pytest.fixture(scope="session")
def paper_model(chairs):
    return sp.train(chairs.shapes, tags=chairs.tags, recipe=sp.Paper(grid=16, sparse=True), effort=0.15)


@pytest.fixture
def load_content(tmp_path):
    def from_content(suffix, content):
        path = tmp_path / f"shape.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return sp.load(path)

    return from_content


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Run a command; gives its exit status, its stdout, and its stderr with any error message."""

    def command(*words):
        monkeypatch.setattr("sys.argv", ["shapeparts", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, err + code) if isinstance(code, str) else (code or 0, out, err)

    return command
