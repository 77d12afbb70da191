"""The examples in the README and the manual run as written, at a lower training effort.

A block of an unknown language, or a shell line of an unknown kind, fails. Names in inline code must exist.
"""

import csv
import inspect
import re
import runpy
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter
from pathlib import Path

import numpy as np
import psutil
import pytest
from solids import create_dome_plate
from typer.main import get_command
from waitress.server import BaseWSGIServer

import shapeparts as sp
from shapeparts.apps.cli.app import app
from shapeparts.apps.demo.vehicles import generate_vehicle
from shapeparts.io.collection import Collection
from shapeparts.io.formats.gltf import encode_glb_scene
from shapeparts.io.tags.reader import read_tags

PROJECT_DIRECTORY = Path(__file__).parents[2]
SCRIPT_DIRECTORY = Path(sys.executable).parent
PAGE_PATHS = [PROJECT_DIRECTORY / "README.md", *sorted((PROJECT_DIRECTORY / "docs").glob("*.md"))]
# Markdown's two kinds of code block: fenced, and indented after a blank line.
CODE_BLOCK_PATTERN = re.compile(r"(?ms)^[ >]*(?:`{3,}|~{3,})([^\n]*)\n(.*?)^[ >]*(?:`{3,}|~{3,})$")
INDENTED_BLOCK_PATTERN = re.compile(r"\n\n(?: {4}|\t)")
EXAMPLE_PAGE_PATHS = [path for path in PAGE_PATHS if CODE_BLOCK_PATTERN.search(path.read_text())]
# Those of Dask, torchrun and the benchmark scripts.
EXTERNAL_FLAGS = {"--dashboard-address", "--host", "--nnodes", "--rdzv-endpoint", "--seeds", "--tables"}
TRAINING_EFFORT = 0.01
DOCUMENTED_SCHEDULER_PORT = "8786"
TRAIN_SHAPE_COUNT = 44


@pytest.fixture
def example_files(chairs, held_out_chairs, tmp_path, monkeypatch):
    """Change to a directory that has the files to which the examples refer."""
    monkeypatch.chdir(tmp_path)
    source_paths = {f"chairs/chair_{i:03}.obj": chairs.shapes / f"c{i}.obj" for i in range(TRAIN_SHAPE_COUNT)}
    source_paths |= {f"labels/chair_{i:03}.seg": chairs.labels / f"c{i}.seg" for i in range(8)}
    source_paths |= {f"examples/chair_{i:03}.seg": chairs.labels / f"c{i}.seg" for i in (0, 2, 4)}
    source_paths |= {f"new/{i}.obj": held_out_chairs.shapes / f"c{i}.obj" for i in range(2)}
    source_paths |= {f"truth/{i}.seg": held_out_chairs.labels / f"c{i}.seg" for i in range(2)}
    source_paths |= dict.fromkeys(["new.obj", "bodies/a.obj", "bodies/b.obj"], chairs.shapes / "c50.obj")
    source_paths["one/a.seg"] = chairs.labels / "c50.seg"
    for destination, source_path in source_paths.items():
        Path(destination).parent.mkdir(exist_ok=True)
        shutil.copy(source_path, destination)
    tag_rows = [f"chair_{i:03},{1 - i % 2}\n" for i in range(TRAIN_SHAPE_COUNT)]
    Path("tags.csv").write_text("shape,armrest\n" + "".join(tag_rows))
    write_instance_examples()
    write_benchmark_collection(held_out_chairs, Path("data/coseg_chairs"))


def write_instance_examples():
    """Write vehicles/, of which the first two have named nodes, and scans/, with the columns `class` and `id`."""
    for name in "vehicles", "scans":
        Path(name).mkdir()
    rng = np.random.default_rng(0)
    for i in range(3):
        shape, node_indices, node_names = generate_vehicle(rng)
        Path(f"vehicles/{i}.glb").write_bytes(encode_glb_scene(shape, node_indices * (i < 2), node_names))
    cloud, ids = create_dome_plate(seed=0, as_cloud=True)
    np.savetxt("scans/a.xyz", np.c_[cloud.vertices, ids >= 0, ids], "%.4f", header="X Y Z class id")


def write_benchmark_collection(dataset, directory):
    shutil.copytree(dataset.root, directory)
    (directory / "splits.csv").write_text("name,split\nc0,train\nc1,train\nc2,test\n")


@pytest.fixture
def fast_commands(monkeypatch):
    """Shorten training, and make the studio exit as soon as it has started."""
    original_train = sp.train

    def train_briefly(*arguments, **options):
        return original_train(*arguments, **options | {"effort": TRAINING_EFFORT})

    monkeypatch.setattr(sp, "train", train_briefly, raising=False)
    monkeypatch.setattr("webbrowser.open", lambda url: None)
    monkeypatch.setattr(BaseWSGIServer, "run", BaseWSGIServer.close)


@contextmanager
def run_dask_process(program, *arguments):
    """Run a Dask scheduler or worker, which must listen on loopback only, and kill its process tree on exit."""
    for flag in "--host", "--dashboard-address":
        assert arguments[arguments.index(flag) + 1].partition(":")[0] == "127.0.0.1"
    parent = psutil.Popen([SCRIPT_DIRECTORY / program, *arguments], stderr=subprocess.DEVNULL)
    try:
        yield
        processes = [parent, *parent.children(recursive=True)]
        sockets = [connection for process in processes for connection in process.net_connections()]
        assert {entry.laddr.ip for entry in sockets if entry.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    finally:
        for process in parent, *parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        parent.wait()


def run_benchmark_script(relative_path, arguments):
    """Run a script in this process, where the kernels are already loaded."""
    script_path = PROJECT_DIRECTORY / relative_path
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(script_path.parent)
        monkeypatch.setattr("sys.argv", [relative_path, *arguments])
        try:
            runpy.run_path(str(script_path), run_name="__main__")
        except SystemExit as system_exit:
            assert not system_exit.code


def validate_install_target(target):
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]
    assert re.fullmatch(r"\.(\[.+\])?", target)
    assert set(re.findall(r"\w+", target)) <= project["optional-dependencies"].keys()


def validate_tag_table(text):
    """Read the CSV `text` as the tags of the shapes that its first column names."""
    header, *rows = csv.reader(text.splitlines())
    shapes = {row[0]: sp.Shape.from_arrays(np.eye(3)) for row in rows}
    Path("example.csv").write_text(text)
    tags = read_tags("example.csv", Collection(shapes))
    assert tags.parts[0] == header[1]
    assert tags.values_by_name.keys() == shapes.keys()


def run_shell_line(line, run_cli, exit_stack):
    match shlex.split(line, comments=True):
        case ["shapeparts", "demo"]:  # test_commands.py runs it, and checks its outputs
            assert run_cli("demo", "--help")[0] == 0
        case ["shapeparts", *arguments]:
            exit_code, _, stderr = run_cli(*arguments)
            assert exit_code == 0, stderr
        case [*command, "&"]:
            exit_stack.enter_context(run_dask_process(*command))
        case ["torchrun", *arguments]:
            command = [SCRIPT_DIRECTORY / "torchrun", "--local-addr", "127.0.0.1", *arguments]
            subprocess.run([*command, "--effort", str(TRAINING_EFFORT)], check=True)
        case ["python", script_path, *arguments]:
            run_benchmark_script(script_path, arguments)
        case ["pip", "install", target]:  # not run, because CI has already installed the project
            validate_install_target(target)
        case ["make", *targets]:  # not run, because each target installs the project
            subprocess.run(["make", *targets, "--dry-run", "-C", PROJECT_DIRECTORY], check=True, capture_output=True)
        case _:
            pytest.fail(f"Unsupported command in the documentation: {line!r}")


@pytest.mark.usefixtures("example_files", "fast_commands")
@pytest.mark.parametrize("page_path", EXAMPLE_PAGE_PATHS, ids=lambda path: path.stem)
def test_code_blocks_run_without_errors(page_path, run_cli, monkeypatch, tag_model, tiny_siglip):
    if any("--prompt" in code for _, code in CODE_BLOCK_PATTERN.findall(page_path.read_text())):
        tiny_siglip.install(monkeypatch)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        free_port = listener.getsockname()[1]
    text = page_path.read_text().replace(DOCUMENTED_SCHEDULER_PORT, str(free_port))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    for language, code in CODE_BLOCK_PATTERN.findall(text):
        # A model that an earlier block trained at TRAINING_EFFORT may find no armrest.
        tag_model.save("arm.model", force=True)
        match language:
            case "python":
                exec(code, {})
            case "csv":
                validate_tag_table(code)
            case "sh":
                with ExitStack() as exit_stack:
                    for line in code.splitlines():
                        run_shell_line(line, run_cli, exit_stack)
            case _:
                pytest.fail(f"A code block must be python, csv or sh, got {language!r}: {code}")


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.stem)
def test_page_has_no_code_block_that_would_not_run(page_path):
    prose = CODE_BLOCK_PATTERN.sub("CODE", page_path.read_text())
    assert not INDENTED_BLOCK_PATTERN.search(prose)
    assert not re.search("```|~~~|<pre", prose)


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.stem)
def test_inline_code_names_existing_flags_calls_and_files(page_path):
    root_command = get_command(app)
    parameters = [
        parameter for command in (root_command, *root_command.commands.values()) for parameter in command.params
    ]
    flags = {flag for parameter in parameters for flag in parameter.opts + parameter.secondary_opts}
    for code in re.findall(r"`([^`]+)`", CODE_BLOCK_PATTERN.sub("", page_path.read_text())):
        for pattern in re.findall(r"(?:benchmarks|tests)/[\w/*]+\.py", code):
            assert any(PROJECT_DIRECTORY.glob(pattern)), pattern
        if not code.startswith("benchmarks/"):
            assert set(re.findall(r"--[a-z][\w-]*", code)) <= flags | EXTERNAL_FLAGS, code
        for name, arguments in re.findall(r"\bsp\.([\w.]+)\((.*)\)", code):
            assert set(re.findall(r"(\w+)=", arguments)) <= inspect.signature(attrgetter(name)(sp)).parameters.keys(), (
                code
            )


@pytest.mark.parametrize("page_path", [*PAGE_PATHS, PROJECT_DIRECTORY / "CHANGELOG.md"], ids=lambda path: path.stem)
def test_links_resolve_to_files_and_headings(page_path):
    for relative_path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page_path.read_text()):
        target_path = page_path.parent / (relative_path or page_path.name)
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target_path.read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_command_and_option_is_documented():
    text = "".join(path.read_text() for path in PAGE_PATHS)
    documented_flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))
    for name, command in get_command(app).commands.items():
        assert f"`{name} " in text
        for parameter in command.params:
            if parameter.opts[0].startswith("-"):
                assert documented_flags.intersection(parameter.opts + parameter.secondary_opts), (name, parameter.opts)


def test_every_public_name_is_documented():
    text = "".join(path.read_text() for path in PAGE_PATHS)
    assert [name for name in sp.__all__ if not re.search(rf"sp\.{name}\b|`{name}`", text)] == []


def test_benchmarks_page_has_the_tables_of_the_accuracy_script(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT_DIRECTORY / "benchmarks")
    tables = runpy.run_path(str(PROJECT_DIRECTORY / "benchmarks/accuracy.py"))["TABLES"]
    text = (PROJECT_DIRECTORY / "docs/benchmarks.md").read_text()
    assert sorted(re.findall(r"Table `(\w+)`", text)) == sorted(tables)
