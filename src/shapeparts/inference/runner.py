"""The batch runner: segments a stream of files on any workers, in bounded memory, and isolates each file's failure."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape
from shapeparts.inference.model import Model, deserialize_model
from shapeparts.inference.segmentation import Segmentation
from shapeparts.io.files import get_stat_signature, record_external_resources
from shapeparts.io.label_sources import LabelSource
from shapeparts.io.shapes import get_total_file_size, load_shape, validate_worker_access
from shapeparts.runtime.fault_isolation import call_isolated
from shapeparts.runtime.threads import map_in_threads
from shapeparts.runtime.workers import map_batches

if TYPE_CHECKING:
    from shapeparts.inference.decomposer import Decomposer

MAX_BATCH_SHAPES = 64
MAX_BATCH_FILE_BYTES = 100 << 20
MAX_LOADED_BYTES = 400 << 20  # of the shapes and results that a worker holds at once
BYTES_PER_ELEMENT = 48  # connectivity, weights and labels
BYTES_PER_PROBABILITY = 4


class ShapeRequest(NamedTuple):
    """One shape to segment."""

    name: str
    path: Path  # absolute, because a worker has its own working directory
    file_signature: str = ""  # "" if the main process cannot read the file
    tags: Mapping[str, bool] = {}
    label_source: LabelSource | None = None
    needs_preview: bool = False
    instance_source: LabelSource | None = None

    @property
    def input_paths(self) -> list[Path]:
        """The shape's file, then its label file and its instance file."""
        sources = self.label_source, self.instance_source
        return [self.path, *(source.path for source in sources if source and source.path)]


class ShapeResponse[Output](NamedTuple):
    request: ShapeRequest
    output: Output | InputError
    file_signatures: dict[str, str]  # by path: of the shape's file, then of its label file, buffers and materials


type Segmenter = Model | Decomposer
type ProcessResult[AnySegmenter, Output] = Callable[[AnySegmenter, ShapeRequest, Segmentation], Output]


def run_batches[AnySegmenter: Segmenter, Output](
    model: AnySegmenter,
    requests: Iterable[ShapeRequest],
    request_count: int,
    process_result: ProcessResult[AnySegmenter, Output],
    scheduler: str | None = None,
    *,
    is_thread_safe: bool = True,
) -> Iterator[list[ShapeResponse[Output]]]:
    """Segment the shapes, and yield the responses in order, one batch at a time.

    `process_result` runs on the worker, and reduces a segmentation to a small output. Any exception in reading,
    segmenting or processing a shape becomes its output. Unless `is_thread_safe`, `process_result` is called serially.
    """
    job = _BatchJob(model, process_result, is_thread_safe)
    batch_count = math.ceil(request_count / MAX_BATCH_SHAPES)
    allow_processes = model.device in ("auto", "cpu")
    for _, responses in map_batches(job, _group_into_batches(requests), batch_count, scheduler, allow_processes):
        yield responses


def _group_into_batches(requests: Iterable[ShapeRequest]) -> Iterator[list[ShapeRequest]]:
    batch = []
    byte_count = 0
    for request in requests:
        batch.append(request)
        byte_count += get_total_file_size(request.path)
        if len(batch) == MAX_BATCH_SHAPES or byte_count > MAX_BATCH_FILE_BYTES:
            yield batch
            batch = []
            byte_count = 0
    if batch:
        yield batch


@dataclass(frozen=True)
class _BatchJob:
    model: Segmenter
    process_result: ProcessResult[Any, Any]
    is_thread_safe: bool

    def __call__(self, batch: Sequence[ShapeRequest]) -> list[ShapeResponse[Any]]:
        for request in batch:
            validate_worker_access(request.path, request.file_signature)
        responses: dict[str, ShapeResponse[Any]] = {}
        while pending_requests := [request for request in batch if request.name not in responses]:
            responses |= {response.request.name: response for response in self._run_within_budget(pending_requests)}
        return [responses[request.name] for request in batch]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model as its file's content, so that each worker selects a device of its own."""
        if not isinstance(self.model, Model):
            return _BatchJob, (self.model, self.process_result, self.is_thread_safe)
        return _deserialize_job, (self.model.serialize(), self.model.device, self.process_result, self.is_thread_safe)

    def _run_within_budget(self, requests: Sequence[ShapeRequest]) -> list[ShapeResponse[Any]]:
        """Return the responses to as many of `requests` as fit in memory together, and to at least one."""
        loaded = self._load_within_budget(requests)
        failures = [response for response in loaded if isinstance(response.output, InputError)]
        shapes = [response for response in loaded if isinstance(response.output, Shape)]
        segmented = self._segment_shapes(shapes)
        if self.is_thread_safe:
            return failures + map_in_threads(self._process_segmentation, segmented)
        return failures + list(map(self._process_segmentation, segmented))

    def _load_within_budget(self, requests: Sequence[ShapeRequest]) -> list[ShapeResponse[Shape]]:
        """Load shapes until MAX_LOADED_BYTES is exceeded. File sizes do not bound this: formats are compressed."""
        byte_counts: list[int] = []
        bytes_per_element = BYTES_PER_ELEMENT + BYTES_PER_PROBABILITY * len(self.model.parts)

        def load_request(request: ShapeRequest) -> ShapeResponse[Shape] | None:
            if sum(byte_counts) > MAX_LOADED_BYTES:
                return None
            signatures = {str(path): get_stat_signature(path) for path in request.input_paths}
            with record_external_resources(signatures):
                shape = call_isolated(request.path, self._load_shape, request)
            if isinstance(shape, Shape):
                byte_counts.append(shape.vertices.nbytes + bytes_per_element * len(shape))
            return ShapeResponse(request, shape, signatures)

        return [response for response in map_in_threads(load_request, requests) if response]

    def _load_shape(self, request: ShapeRequest) -> Shape:
        shape = load_shape(request.path, name=request.name)
        self.model.validate_shape(shape)
        return shape

    def _segment_shapes(self, loaded: Sequence[ShapeResponse[Any]]) -> list[ShapeResponse[Segmentation]]:
        """Segment the shapes together. If that fails, segment them one at a time, to find which ones are at fault."""
        if not loaded:
            return []
        shapes: list[Any] = [response.output for response in loaded]
        tags = [response.request.tags for response in loaded]
        results = call_isolated(loaded[0].request.path, self.model.segment_many, shapes, tags=tags)
        if not isinstance(results, InputError):
            return [response._replace(output=result) for response, result in zip(loaded, results, strict=True)]
        if len(loaded) == 1:
            return [loaded[0]._replace(output=results)]
        return [self._segment_shapes([response])[0] for response in loaded]

    def _process_segmentation(self, response: ShapeResponse[Any]) -> ShapeResponse[Any]:
        request, segmentation, signatures = response
        if isinstance(segmentation, InputError):
            return response
        with record_external_resources(signatures):
            output = call_isolated(request.path, self.process_result, self.model, request, segmentation)
        return ShapeResponse(request, output, signatures)


def _deserialize_job(
    model_bytes: bytes, device: str, process_result: ProcessResult[Any, Any], is_thread_safe: bool
) -> _BatchJob:
    return _BatchJob(deserialize_model(model_bytes, Path("The model"), device), process_result, is_thread_safe)
