"""Writing a file so that it is complete or absent."""

import contextlib
import shutil
import uuid
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(data)
        replace_file(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def replace_file(whole: Path, path: Path) -> None:
    """A file that it replaces passes its permissions on."""
    with contextlib.suppress(OSError):
        shutil.copymode(path, whole)
    whole.replace(path)
