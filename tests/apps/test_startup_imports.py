"""Short commands do not import the packages that they do not use, as that would take most of their time."""

import subprocess
import sys

import pytest

SCRIPT = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from shapeparts.apps.cli import main
main()
"""
COMPILER_MODULE = "numba.np.arraymath"


def list_imported_modules(*arguments):
    command = [sys.executable, "-c", SCRIPT, *map(str, arguments)]
    return set(subprocess.check_output(command, text=True).splitlines()[-1].split())


def test_help_does_not_import_numpy():
    assert "numpy" not in list_imported_modules("--help")


@pytest.mark.parametrize("module_name", ["tasks.segment", "tasks.inspect", "tasks.search"])
def test_task_module_imports_no_scipy_subpackage(module_name):
    script = f"import sys, shapeparts.{module_name}; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy.linalg", "scipy.ndimage", "scipy.sparse", "scipy.special"}.intersection(module_names)


def test_region_model_segments_without_compiler_or_training_packages(region_model, few_chairs, tmp_path):
    region_model.save(tmp_path / "regions.model")
    arguments = "segment", tmp_path / "regions.model", few_chairs.shapes / "c0.obj", "-o"
    list_imported_modules(*arguments, tmp_path / "first")  # fills the kernel cache
    module_names = list_imported_modules(*arguments, tmp_path / "second")
    assert not module_names & {COMPILER_MODULE, "scipy.cluster", "scipy.ndimage", "scipy.optimize", "torch"}
