"""The overwrite guard: an output directory replaces only files that its manifest lists and that are unmodified."""

import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from shapeparts.core.errors import InputError
from shapeparts.io.collection import MANIFEST_NAME
from shapeparts.io.files import append_json_lines, read_json_lines
from shapeparts.runtime.atomic_write import replace_file
from shapeparts.runtime.disk_containers import DiskBackedDict


class ManifestEntry(NamedTuple):
    """One line of the manifest, where it is stored as a JSON array in field order."""

    file: str  # path relative to the output directory
    size: int  # in bytes
    checksum: int  # CRC-32


class StagedFile(NamedTuple):
    """A complete output file that has not been moved to its destination yet."""

    entry: ManifestEntry
    path: Path  # in the staging directory


class StagingDirectory(NamedTuple):
    """A temporary directory that workers write to.

    Only the main process moves files to their destinations, so a worker that dies cannot corrupt an output.
    """

    path: Path

    def write_file(self, relative_path: str, chunks: Iterable[bytes]) -> StagedFile:
        """Stage `chunks` as the content of the output file `relative_path`."""
        output_directory = self.path.parent
        staged_path = self.path / uuid.uuid4().hex
        size = 0
        checksum = 0
        try:
            with staged_path.open("wb") as stream:
                for chunk in chunks:
                    size += stream.write(chunk)
                    checksum = zlib.crc32(chunk, checksum)
        except FileNotFoundError:
            raise InputError(
                f"A worker cannot access {output_directory}. Mount it at the same path on every worker."
            ) from None
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(output_directory / relative_path)) from None
        return StagedFile(ManifestEntry(relative_path, size, checksum), staged_path)


class OutputDirectory:
    """A directory of output files with a manifest.

    The constructor fails early if writing any of `relative_paths` would replace one of `input_paths`, or any other
    file that is not an unmodified output.
    """

    def __init__(self, root: Path, input_paths: Iterable[Path], relative_paths: Iterable[str]) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} is a file. Specify a directory for the output.")
        self.root = root
        self._input_paths = input_paths
        # A set of whole entries, because the manifest may list several versions of a file.
        self._manifest_entries: DiskBackedDict[None] = DiskBackedDict(
            (str(ManifestEntry(*fields)), None) for fields in read_json_lines(root / MANIFEST_NAME)
        )
        self._verified_entries = DiskBackedDict(deserialize=ManifestEntry._make)
        if root.exists():
            for relative_path in relative_paths:
                self.get_existing_entry(relative_path)

    def get_existing_entry(self, relative_path: str) -> ManifestEntry | None:
        """Return the entry of an existing output, or None if there is no file. Raise InputError for any other file."""
        if entry := self._verified_entries.get(relative_path):
            return entry
        path = self.root / relative_path
        if not path.exists():
            return None
        content = path.read_bytes()
        entry = ManifestEntry(relative_path, len(content), zlib.crc32(content))
        if str(entry) not in self._manifest_entries or os.path.realpath(path) in self._real_input_paths:
            raise InputError(
                f"{path} would be overwritten, and is not an unmodified output of a previous run. "
                "Move it, or specify a different output directory."
            )
        self._verified_entries[relative_path] = entry
        return entry

    @contextmanager
    def open_staging_directory(self) -> Iterator[StagingDirectory]:
        """Create a staging directory, and delete it with any uncommitted files on exit."""
        path = self.root.absolute() / f".staging-{uuid.uuid4().hex}"
        path.mkdir(parents=True)
        try:
            yield StagingDirectory(path)
        finally:
            shutil.rmtree(path, ignore_errors=True)

    def commit_files(self, staged_files: Sequence[StagedFile]) -> None:
        """Move `staged_files` to their destinations."""
        for entry, _ in staged_files:
            # Verify again: the destination may have been modified since the run started.
            self._verified_entries.pop(entry.file, None)
            self.get_existing_entry(entry.file)
        # The manifest is written first, so that an interrupted run leaves no file that a rerun cannot replace.
        new_entries = [entry for entry, _ in staged_files if str(entry) not in self._manifest_entries]
        append_json_lines(self.root / MANIFEST_NAME, new_entries)
        self._manifest_entries.update((str(entry), None) for entry in new_entries)
        for entry, staged_path in staged_files:
            destination = self.root / entry.file
            destination.parent.mkdir(parents=True, exist_ok=True)
            replace_file(staged_path, destination)

    def remove_file(self, relative_path: str) -> None:
        """Delete an output of a previous run, after verifying again that it is unmodified."""
        was_verified = self._verified_entries.pop(relative_path, None) is not None
        if was_verified and self.get_existing_entry(relative_path):
            (self.root / relative_path).unlink()
            del self._verified_entries[relative_path]

    @cached_property
    def _real_input_paths(self) -> DiskBackedDict[None]:
        return DiskBackedDict((os.path.realpath(path), None) for path in self._input_paths)
