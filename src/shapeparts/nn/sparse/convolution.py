"""The inner loops of sparse convolution, emitted as LLVM vector instructions.

Each handles one kernel offset and one 16 by 16 tile of its weight matrix, which AVX-512 keeps in registers. All take:

    source_array, source_row    the plane of the pairs' sources: its array and its first row
    target_array, target_row    the plane of their targets
    tile_array, tile_row, tile_stride    the tile's first row, and the number of rows between two of its rows
    pairs, start, stop          see `VoxelPyramid`

Loads are the bottleneck, so two source channels are broadcast at once, to the even and the odd lanes. The "direct"
product pairs them with the target channel of the same lane, and the "crossed" one with that of the adjacent lane.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from shapeparts.nn.sparse.rows import ROW_WIDTH, get_row_pointer
from shapeparts.nn.vector_ir import FLOAT32, FLOAT32_BYTES, INT32, INT64, VectorEmitter

PAIR_GROUP_SIZE = 4  # the number of pairs must be a multiple of it
_CPU_HAS_AVX512 = binding.get_host_cpu_features().get("avx512f", False)
# These are sized so that the accumulators fit in registers.
INTERLEAVED_PAIR_COUNT = 4 if _CPU_HAS_AVX512 else 2  # interleaving hides the latency of a multiply-add
GRADIENT_ROW_COUNT = ROW_WIDTH if _CPU_HAS_AVX512 else 4
_DOUBLE_VECTOR = ir.VectorType(ir.DoubleType(), 1)
_ZERO_ROW = ir.Constant(ir.VectorType(FLOAT32, ROW_WIDTH), None)


class _PairLoopEmitter(VectorEmitter):
    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        super().__init__(builder)
        self._sources, self._targets, self._tile = (
            get_row_pointer(context, builder, signature.args[n], *arguments[n : n + 2]) for n in (0, 2, 4)
        )
        self._tile_stride, pairs, self.start, self.stop = arguments[6:]
        self._pairs = context.make_array(signature.args[7])(context, builder, pairs).data

    def get_tile_pointer(self, row: int) -> Any:
        return self.advance_pointer(self._tile, self.builder.mul(self._tile_stride, INT64(row * ROW_WIDTH)))

    def get_pair_pointers(self, pair_index: Any) -> list[Any]:
        """Return the addresses of a pair's source row and target row."""
        pair = self.advance_pointer(self._pairs, self.builder.mul(pair_index, INT64(2)))
        offsets = (self.builder.zext(self.builder.load(self.advance_pointer(pair, n)), INT64) for n in range(2))
        return list(map(self.advance_pointer, (self._sources, self._targets), offsets, strict=True))

    def load_two_channels(self, row_pointer: Any, channel: int) -> Any:
        """Broadcast `channel` to the even lanes and the next to the odd ones, as one 64-bit value."""
        pointer = self.builder.bitcast(self.advance_pointer(row_pointer, channel), _DOUBLE_VECTOR.as_pointer())
        doubles = self.shuffle_vector(self.builder.load(pointer, align=FLOAT32_BYTES), [0] * (ROW_WIDTH // 2))
        return self.builder.bitcast(doubles, _ZERO_ROW.type)

    def swap_adjacent_lanes(self, row: Any) -> Any:
        return self.shuffle_vector(row, [lane ^ 1 for lane in range(ROW_WIDTH)])

    def blend_lanes(self, even_source: Any, odd_source: Any) -> Any:
        lanes = [lane + lane % 2 * ROW_WIDTH for lane in range(ROW_WIDTH)]
        return self.builder.shuffle_vector(even_source, odd_source, ir.Constant(ir.VectorType(INT32, ROW_WIDTH), lanes))


def _get_signature(sources: Any, targets: Any, tile: Any, pairs: Any) -> Any:
    index = types.int64
    return types.void(sources, index, targets, index, tile, index, index, pairs, index, index)


def _emit_products(*codegen_arguments: Any) -> None:
    emitter = _PairLoopEmitter(*codegen_arguments)
    builder = emitter.builder
    weights = {}
    for channel in range(0, ROW_WIDTH, 2):
        even_row, odd_row = (emitter.load_vector(emitter.get_tile_pointer(channel + n), ROW_WIDTH) for n in range(2))
        crossed = emitter.swap_adjacent_lanes(emitter.blend_lanes(odd_row, even_row))
        weights[channel] = emitter.blend_lanes(even_row, odd_row), crossed
    with cgutils.for_range_slice(builder, emitter.start, emitter.stop, INT64(INTERLEAVED_PAIR_COUNT)) as (first, _):
        pairs = [emitter.get_pair_pointers(builder.add(first, INT64(n))) for n in range(INTERLEAVED_PAIR_COUNT)]
        sums = [
            list(map(emitter.allocate_accumulator, (emitter.load_vector(target, ROW_WIDTH), _ZERO_ROW)))
            for _, target in pairs
        ]
        for channel, weight_rows in weights.items():
            for (source, _), accumulators in zip(pairs, sums, strict=True):
                source_values = emitter.load_two_channels(source, channel)
                for accumulator, weight_row in zip(accumulators, weight_rows, strict=True):
                    emitter.accumulate_product(accumulator, source_values, weight_row)
        for (_, target), accumulators in zip(pairs, sums, strict=True):
            direct, crossed = map(builder.load, accumulators)
            emitter.store_vector(builder.fadd(direct, emitter.swap_adjacent_lanes(crossed)), target)


def _emit_outer_products(*codegen_arguments: Any) -> None:
    emitter = _PairLoopEmitter(*codegen_arguments)
    builder = emitter.builder
    for first_channel in range(0, ROW_WIDTH, GRADIENT_ROW_COUNT):
        channels = range(first_channel, first_channel + GRADIENT_ROW_COUNT, 2)
        sums = {channel: list(map(emitter.allocate_accumulator, [_ZERO_ROW] * 2)) for channel in channels}
        with cgutils.for_range_slice(builder, emitter.start, emitter.stop, INT64(1)) as (pair_index, _):
            source, target = emitter.get_pair_pointers(pair_index)
            target_row = emitter.load_vector(target, ROW_WIDTH)
            target_rows = target_row, emitter.swap_adjacent_lanes(target_row)
            for channel, accumulators in sums.items():
                source_values = emitter.load_two_channels(source, channel)
                for accumulator, row in zip(accumulators, target_rows, strict=True):
                    emitter.accumulate_product(accumulator, source_values, row)
        for channel, accumulators in sums.items():
            direct, crossed = map(builder.load, accumulators)
            crossed = emitter.swap_adjacent_lanes(crossed)
            for n, row in enumerate([emitter.blend_lanes(direct, crossed), emitter.blend_lanes(crossed, direct)]):
                pointer = emitter.get_tile_pointer(channel + n)
                emitter.store_vector(builder.fadd(row, emitter.load_vector(pointer, ROW_WIDTH)), pointer)


@intrinsic
def accumulate_products(
    typing_context: Any,
    source_array: Any,
    source_row: Any,
    target_array: Any,
    target_row: Any,
    tile_array: Any,
    tile_row: Any,
    tile_stride: Any,
    pairs: Any,
    start: Any,
    stop: Any,
) -> Any:
    """Compute `target += source @ tile` for each pair."""
    return _get_signature(source_array, target_array, tile_array, pairs), _emit_products


@intrinsic
def accumulate_outer_products(
    typing_context: Any,
    source_array: Any,
    source_row: Any,
    target_array: Any,
    target_row: Any,
    tile_array: Any,
    tile_row: Any,
    tile_stride: Any,
    pairs: Any,
    start: Any,
    stop: Any,
) -> Any:
    """Compute `tile += outer(source, target)` for each pair."""
    return _get_signature(source_array, target_array, tile_array, pairs), _emit_outer_products
