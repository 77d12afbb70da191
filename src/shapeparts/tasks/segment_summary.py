"""The summary of `segment`: its rows in Python, in the journal and in summary.csv."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shapeparts.inference.segmentation import Segmentation
from shapeparts.io.files import FORMULA_PREFIXES
from shapeparts.io.result_directory import JournalRecord
from shapeparts.runtime.disk_containers import DiskBackedList

PART_COLUMN_SUFFIXES = ("", " probability", " share", " area", " pieces")


@dataclass(frozen=True)
class PartSummary:
    has: bool
    probability: float
    share: float  # the fraction of the shape's area or points
    area: float | None  # in the file's units; None for point clouds and voxels
    pieces: int  # the number of connected components


@dataclass(frozen=True)
class SummaryRow:
    name: str
    path: Path
    parts: dict[str, PartSummary] = field(default_factory=dict)  # empty if there is an error
    warnings: tuple[str, ...] = ()
    error: str = ""


def summarize_segmentation(segmentation: Segmentation) -> dict[str, Any]:
    """Return the summary that the journal stores. Each list has one value per part."""
    shape = segmentation.shape
    return {
        "has": segmentation.has.tolist(),
        "probability": segmentation.tag_probability.tolist(),
        "share": segmentation.share.tolist(),
        "pieces": segmentation.pieces.tolist(),
        "total_area": float(shape.triangle_areas.sum()) if shape.faces else None,
        "warnings": segmentation.warnings,
    }


def list_summary_rows(parts: tuple[str, ...], records: Iterable[JournalRecord]) -> Sequence[SummaryRow]:
    """Return a row for each of `records`, in a list that needs bounded memory."""
    values = ((record.name, record.path, record.summary, record.error) for record in records)
    return DiskBackedList(values, lambda value: _create_row(parts, *value))


def encode_summary_csv(parts: tuple[str, ...], records: Iterable[JournalRecord]) -> Iterator[bytes]:
    """Yield the lines of summary.csv."""
    part_columns = [part + suffix for part in parts for suffix in PART_COLUMN_SUFFIXES]
    yield codecs.BOM_UTF8 + _encode_csv_line(["name", "path", *part_columns, "warning", "error"])
    for record in records:
        row = _create_row(parts, record.name, record.path, record.summary, record.error)
        part_cells = [cell for part in parts for cell in _format_part_cells(row.parts.get(part))]
        yield _encode_csv_line([row.name, str(row.path), *part_cells, "; ".join(row.warnings), row.error])


def _create_row(parts: tuple[str, ...], name: str, path: str, summary: Any, error: str) -> SummaryRow:
    if error:
        return SummaryRow(name, Path(path), error=error)
    total_area = summary["total_area"]
    part_summaries = {
        part: PartSummary(
            has=summary["has"][i],
            probability=summary["probability"][i],
            share=summary["share"][i],
            area=None if total_area is None else total_area * summary["share"][i],
            pieces=summary["pieces"][i],
        )
        for i, part in enumerate(parts)
    }
    return SummaryRow(name, Path(path), part_summaries, tuple(summary["warnings"]))


def _format_part_cells(summary: PartSummary | None) -> list[object]:
    if summary is None:
        return [""] * len(PART_COLUMN_SUFFIXES)
    tag = "has" if summary.has else "lacks"
    area = "" if summary.area is None else float(f"{summary.area:.6g}")
    return [tag, round(summary.probability, 4), round(summary.share, 4), area, summary.pieces]


def _encode_csv_line(cells: Iterable[object]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_escape_formula, cells))
    return buffer.getvalue().encode(errors="replace")


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell
