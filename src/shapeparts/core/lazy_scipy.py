"""SciPy's subpackages, imported on first use: `lazy_scipy.spatial.KDTree(points)`.

Importing them takes longer than a short command runs. Modules use this one if they are imported by commands that may
never call the subpackage.
"""

from importlib import import_module
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

_NESTED_PACKAGES = {"csgraph": "sparse.csgraph", "sparse_linalg": "sparse.linalg"}


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Threads that import a package and its submodule concurrently can deadlock. Numba imports SciPy under this lock.
    with global_compiler_lock:
        package = import_module(f"scipy.{_NESTED_PACKAGES.get(name, name)}")
    globals()[name] = package
    return package
