"""A limit of one BLAS thread that concurrent threads can share."""

import sys
from functools import cache

from threadpoolctl import ThreadpoolController

from shapeparts.runtime.shared_context import SharedContext


@cache  # construction scans every loaded library
def _get_controller(has_scipy_blas: bool) -> ThreadpoolController:
    return ThreadpoolController()


_limit = SharedContext(lambda: _get_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))


def limit_blas_threads() -> SharedContext:
    """Return a context, or decorator, that runs BLAS on one thread. The thread count is process-wide.

    SciPy has a BLAS of its own, which is limited only if `scipy.linalg` was imported before the context is entered.
    """
    return _limit
