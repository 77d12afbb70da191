"""A disk cache of computed arrays, keyed by a hash of their inputs."""

import contextlib
import hashlib
import io
import os
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from shapeparts.runtime.atomic_write import write_atomically

CACHE_VERSION = 3  # increment when the content of entries or checkpoints, or their computation, changes
MAX_NAMESPACE_BYTES = 2 << 30
EVICTION_KEY_PREFIX = "00"  # eviction scans a directory, so only one write in 256 triggers it
ENTRY_GLOB = "[0-9a-f]" * 64 + ".npz"

Arrays = dict[str, np.ndarray]


def get_cache_directory() -> Path:
    return Path(os.environ.get("SHAPEPARTS_CACHE") or Path.home() / ".cache" / "shapeparts")


def load_or_compute(namespace: str, inputs: Iterable[object], compute: Callable[[], Arrays]) -> Arrays:
    """Return the arrays cached for `inputs`, or compute and cache them. A corrupt or unwritable entry is a miss."""
    key = _compute_key(inputs)
    entry_path = get_cache_directory() / namespace / f"{key}.npz"
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), entry_path.open("rb") as file:
        return dict(np.load(file))
    arrays = compute()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    with contextlib.suppress(OSError):
        write_atomically(entry_path, buffer.getvalue())
        if key.startswith(EVICTION_KEY_PREFIX):
            evict_oldest_entries(entry_path.parent, MAX_NAMESPACE_BYTES)
    return arrays


def evict_oldest_entries(directory: Path, max_bytes: int) -> None:
    """Delete the oldest cache entries in `directory` until the rest total at most `max_bytes`."""
    stats = {path: path.stat() for path in directory.glob(ENTRY_GLOB)}
    total_bytes = 0
    for path in sorted(stats, key=lambda path: stats[path].st_mtime, reverse=True):
        total_bytes += stats[path].st_size
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)


def _compute_key(inputs: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for item in (CACHE_VERSION, *inputs):
        digest.update(item.tobytes() if isinstance(item, np.ndarray) else repr(item).encode())
    return digest.hexdigest()
