"""The `segment` command: result files for each shape, and a summary."""

import logging
import math
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from shapeparts.core.errors import InputError
from shapeparts.inference.runner import Segmenter, ShapeRequest, run_batches
from shapeparts.inference.segmentation import Segmentation
from shapeparts.io.collection import Collection, PathLike
from shapeparts.io.files import SEGMENT_JOURNAL_NAME
from shapeparts.io.in_memory import Shapes
from shapeparts.io.instance_sources import find_instance_sources
from shapeparts.io.label_sources import Labels, LabelSource, find_explicit_labels
from shapeparts.io.labels import collect_label_names, report_unmatched_labels
from shapeparts.io.output_directory import StagingDirectory
from shapeparts.io.result_directory import ResultDirectory, StagedResult
from shapeparts.io.shapes import get_file_signature
from shapeparts.io.tags.reader import Tags, read_known_tags
from shapeparts.runtime.disk_containers import DiskBackedDict
from shapeparts.runtime.progress import ProgressCallback, ignore_progress
from shapeparts.tasks.segment_output import OutputLayout
from shapeparts.tasks.segment_summary import (
    SummaryRow,
    encode_instances_csv,
    encode_summary_csv,
    list_summary_rows,
    summarize_segmentation,
)

if TYPE_CHECKING:  # only `sheet` needs this module, which is slow to import
    from shapeparts.tasks.figures import Preview

logger = logging.getLogger(__name__)

SUMMARY_NAME = "summary.csv"
INSTANCES_NAME = "instances.csv"
SHEET_NAME = "sheet.png"
MAX_SHEET_SHAPE_COUNT = 48


def segment(
    model: Segmenter,
    shapes: Shapes,
    out: PathLike,
    *,
    formats: str | Sequence[str] = ("npz", "ply"),
    split: bool = False,
    split_instances: bool = False,
    tags: Tags | None = None,
    shape_column: str | None = None,
    labels: Labels | None = None,
    instances: Labels | None = None,
    sheet: bool = False,
    force: bool = False,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Sequence[SummaryRow]:
    """Write each shape's results, summary.csv and instances.csv in the directory `out`. Return a row for each shape.

    A shape that fails has the cause in its row. Current results are not computed again, and stale ones are removed.
    `split` adds a file per part, and `split_instances` a file per instance.
    `tags`, `labels` and the ids in `instances` override what is predicted.
    `shape_column` is the title or 1-based position of the column of `tags` that names the shapes.
    `sheet` adds an image of some results. `force` permits replacing files that are not unmodified outputs.
    `scheduler` is the address of a Dask cluster, to be used instead of the local cores.
    """
    collection = Collection(shapes, Path(out))
    layout = OutputLayout(model.parts, formats, split, split_instances)
    user_tags = read_known_tags(tags, collection, model.parts, shape_column).get_known_tags() if tags else {}
    label_sources = find_explicit_labels(labels or None, collection, LabelSource(default_value_names=model.value_names))
    label_paths = [source.path for source in label_sources.values() if source.path]
    report_unmatched_labels(collect_label_names(label_paths) - model.value_names.keys(), model.parts)
    instance_sources = find_instance_sources(instances or None, None, (), collection).explicit_sources
    label_paths += [source.path for source in instance_sources.values() if source.path]
    directory = ResultDirectory(
        Path(out),
        collection,
        journal_name=SEGMENT_JOURNAL_NAME,
        run_settings=(model.compute_digest(), *layout.settings),
        summary_names=[SUMMARY_NAME, INSTANCES_NAME, SHEET_NAME],
        label_paths=label_paths,
        force=force,
    )
    shape_count = len(collection.paths)
    sheet_stride = math.ceil(shape_count / MAX_SHEET_SHAPE_COUNT)
    sheet_names = set(islice(collection.paths, 0, None, sheet_stride)) if sheet else set()

    def get_shape_key(name: str) -> str:
        key = f"{user_tags.get(name, {})} {label_sources.get(name, LabelSource()).compute_key()}"
        return f"{key} {instance_sources[name].compute_key()}" if name in instance_sources else key

    def create_request(name: str) -> ShapeRequest:
        path = collection.paths[name].absolute()
        return ShapeRequest(
            name=name,
            path=path,
            file_signature=get_file_signature(path),
            tags=user_tags.get(name, {}),
            label_source=label_sources.get(name),
            needs_preview=name in sheet_names,
            instance_source=instance_sources.get(name),
        )

    pending_names: DiskBackedDict[None] = DiskBackedDict(
        (name, None)
        for name in collection.paths
        if name in sheet_names or not directory.is_current(name, get_shape_key(name))
    )
    directory.validate_paths([SUMMARY_NAME, INSTANCES_NAME, *([SHEET_NAME] if sheet else [])])
    directory.validate_paths(path for name in pending_names for path in layout.list_paths(directory.root, name))
    completed_count = shape_count - len(pending_names)
    if completed_count:
        logger.info("%d shape(s) are up to date.", completed_count)
    progress("Segmenting", completed_count, shape_count)

    previews = []
    with directory.open_staging_directory() as staging_directory:
        requests = map(create_request, pending_names)
        stage_result = partial(_stage_result, layout, staging_directory)
        for responses in run_batches(model, requests, len(pending_names), stage_result, scheduler):
            results = []
            for request, output, file_signatures in responses:
                result, preview = (output, None) if isinstance(output, InputError) else output
                results.append((request.name, get_shape_key(request.name), file_signatures, result))
                if preview:
                    previews.append(preview)
            directory.commit_results(results)
            completed_count += len(responses)
            progress("Segmenting", completed_count, shape_count)
        directory.remove_stale_results()
        instance_lines = encode_instances_csv(directory.list_all_records())
        directory.commit_files([staging_directory.write_file(INSTANCES_NAME, instance_lines)])
        summary_lines = encode_summary_csv(model.parts, directory.list_all_records())
        directory.commit_files([staging_directory.write_file(SUMMARY_NAME, summary_lines)])
        if previews:
            from shapeparts.tasks.figures import render_contact_sheet

            sheet_content = render_contact_sheet(previews, model.parts)
            directory.commit_files([staging_directory.write_file(SHEET_NAME, [sheet_content])])
    return list_summary_rows(model.parts, directory.list_run_records())


def _stage_result(
    layout: OutputLayout,
    staging_directory: StagingDirectory,
    model: Segmenter,
    request: ShapeRequest,
    segmentation: Segmentation,
) -> tuple[StagedResult, Preview | None]:
    """Apply the user's labels and instances, and stage the shape's files. This runs on a worker."""
    if request.label_source:
        user_labels = request.label_source.read_labels(segmentation.shape).map_to_parts(model.parts)
        segmentation = segmentation.override_labels(user_labels)
    if request.instance_source:
        segmentation = segmentation.override_instances(request.instance_source.read_labels(segmentation.shape).codes)
    result = StagedResult(layout.stage_files(staging_directory, segmentation), summarize_segmentation(segmentation))
    if not request.needs_preview:
        return result, None
    from shapeparts.tasks.figures import create_preview

    return result, create_preview(segmentation)
