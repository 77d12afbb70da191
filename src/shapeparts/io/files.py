"""Helpers shared by the readers and writers: text files, JSON Lines and external resources."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from shapeparts.core.errors import InputError

MAX_FILE_BYTES = 4 << 30  # size limit for a shape file
FORMULA_PREFIXES = ("=", "+", "-", "@")  # a spreadsheet evaluates a cell that starts with one of these
MANIFEST_NAME = ".shapeparts-written"  # lists the path, size and checksum of each file in an output directory
SEGMENT_JOURNAL_NAME = ".shapeparts-done"  # marks the output directory of `segment`

_resource_signatures: ContextVar[dict[str, str]] = ContextVar("resource_signatures")


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, without a byte order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in a spreadsheet, "CSV UTF-8").') from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def get_stat_signature(path: Path) -> str:
    """Return a string that changes when the file changes, or "" if it is inaccessible."""
    try:
        stat = path.stat()
    except OSError, ValueError:
        return ""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def append_json_lines(path: Path, values: Iterable[object]) -> None:
    """Append one line of JSON per value, in a single write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(f"{json.dumps(value)}\n" for value in values)
    with path.open("ab") as file:
        # The leading newline terminates a line that a killed process or a full disk left truncated.
        file.write(f"\n{lines}".encode())


def read_json_lines(path: Path) -> Iterator[Any]:
    """Yield the values written by `append_json_lines`, skipping truncated lines. A missing file yields none."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for line in filter(bytes.strip, file):
            with contextlib.suppress(ValueError):
                yield json.loads(line)


@contextlib.contextmanager
def record_external_resources(signatures: dict[str, str]) -> Iterator[None]:
    """Add to `signatures`, by absolute path, each resource that this thread resolves, including missing ones.

    This finds the files that a result depends on, whatever the format.
    """
    with _resource_signatures.set(signatures):
        yield


def record_resource_path(path: Path) -> None:
    """Report a file that a reader looks for to the enclosing `record_external_resources`, if there is one."""
    _resource_signatures.get({}).setdefault(str(path.absolute()), get_stat_signature(path))


def format_shape_cell(name: str) -> str:
    """Return a cell of a tags file that names the shape `name`, and that a spreadsheet does not evaluate."""
    return f"./{name}" if name.startswith(FORMULA_PREFIXES) else name
