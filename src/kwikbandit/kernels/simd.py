"""The loops in which a decision spends its time, on float32 vectors padded to whole lanes.

Numba's own loops carry overlap checks and remainder handling that cost more than the arithmetic
at these lengths. Each stops at the last whole lane of the shorter vector.
"""

from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANE = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANE)
_ZEROS = ir.Constant(_VECTOR, None)
_MATRIX = types.Array(types.float32, 2, "C")
_FUSE = ("contract",)


def padded(length: int) -> int:
    """`length` rounded up to whole lanes."""
    return -(-length // LANE) * LANE


def _lanes(context: Any, builder: Any, kinds: Any, arrays: Any) -> tuple[Any, Any, Any]:
    """Pointers to the lanes of two arrays, and how many lanes both have."""
    left, right = (
        context.make_array(kind)(context, builder, array) for kind, array in zip(kinds, arrays, strict=True)
    )
    shorter = _least(builder, left.nitems, right.nitems)
    pointer = _VECTOR.as_pointer()
    return (
        builder.bitcast(left.data, pointer),
        builder.bitcast(right.data, pointer),
        builder.udiv(shorter, shorter.type(LANE)),
    )


def _shuffle(builder: Any, vector: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(
        vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
    )


def _splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_ZEROS, number, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * LANE)


def _lane_at(builder: Any, data: Any, place: Any) -> Any:
    """A pointer to the lane that starts at `data[place]`."""
    return builder.bitcast(builder.gep(data, [place]), _VECTOR.as_pointer())


def _accumulate(builder: Any, total: Any, left: Any, right: Any) -> None:
    """Add a product to the lane that `total` points to."""
    product = builder.fmul(left, right, flags=_FUSE)
    builder.store(builder.fadd(builder.load(total, align=4), product, flags=_FUSE), total, align=4)


def _least(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed("<", left, right), left, right)


def _are_vectors(*kinds: Any) -> bool:
    return all(kind == types.Array(types.float32, 1, "C") for kind in kinds)


def _dot(_: Any, left: Any, right: Any) -> Any:
    """The inner product of two vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, second, count = _lanes(context, builder, signature.args, arguments)
        total = cgutils.alloca_once_value(builder, _ZEROS)
        with cgutils.for_range(builder, count) as loop:
            pair = (builder.load(builder.gep(lanes, [loop.index]), align=4) for lanes in (first, second))
            _accumulate(builder, total, *pair)
        sums, width = builder.load(total), LANE
        while width := width // 2:
            halves = (_shuffle(builder, sums, list(range(start, start + width))) for start in (0, width))
            sums = builder.fadd(*halves)
        return builder.extract_element(sums, ir.IntType(32)(0))

    return (types.float32(left, right), generate) if _are_vectors(left, right) else None


def _add_scaled(_: Any, target: Any, factor: Any, source: Any) -> Any:
    """`target += factor * source`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        targets, sources, count = _lanes(context, builder, signature.args[::2], arguments[::2])
        factors = _splat(builder, arguments[1])
        with cgutils.for_range(builder, count) as loop:
            place = builder.gep(targets, [loop.index])
            lane = builder.load(builder.gep(sources, [loop.index]), align=4)
            _accumulate(builder, place, factors, lane)
        return context.get_dummy_value()

    return (types.void(target, types.float32, source), generate) if _are_vectors(target, source) else None


def _generate_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    out, factors, rows, *index = (
        context.make_array(kind)(context, builder, array)
        for kind, array in zip(signature.args, arguments, strict=True)
    )
    height, width = cgutils.unpack_tuple(builder, rows.shape)
    height = _least(builder, index[0].nitems if index else height, factors.nitems)
    end, word = _least(builder, width, out.nitems), width.type

    end = builder.and_(end, word(-LANE))
    last = builder.sub(end, word(LANE))
    start = cgutils.alloca_once_value(builder, word(0))
    # Wide strips first: a strip's sums stay in registers while the rows stream past. A strip that reaches
    # past the end repeats the last lane, which costs less than another pass over the rows.
    for lanes in (8, 4, 2, 1):
        step, stop = word(lanes * LANE), builder.sub(end, word(lanes // 2 * LANE))
        with cgutils.for_range_slice(builder, builder.load(start), stop, step) as (column, _count):
            columns = [_least(builder, builder.add(column, word(lane * LANE)), last) for lane in range(lanes)]
            places = [_lane_at(builder, out.data, each) for each in columns]
            # A narrow strip rotates through several sets of sums, so that no addition waits for the last.
            sets = [
                [cgutils.alloca_once_value(builder, _ZEROS) for _ in places]
                for _ in range(max(4 // lanes, 1))
            ]
            with cgutils.for_range(builder, height) as row:
                factor = _splat(builder, builder.load(builder.gep(factors.data, [row.index])))
                line = builder.load(builder.gep(index[0].data, [row.index])) if index else row.index
                first = builder.gep(rows.data, [builder.mul(line, width)])
                for each, *totals in zip(columns, *sets, strict=True):
                    entries = builder.load(_lane_at(builder, first, each), align=4)
                    _accumulate(builder, totals[0], factor, entries)
                    sums = [builder.load(total) for total in totals]
                    for total, value in zip(totals, sums[1:] + sums[:1], strict=True):
                        builder.store(value, total)
            results = [
                reduce(
                    builder.fadd, [builder.load(total, align=4) for total in totals + [place] * len(index)]
                )
                for place, *totals in zip(places, *sets, strict=True)
            ]
            for place, result in zip(places, results, strict=True):
                builder.store(result, place, align=4)
            builder.store(builder.add(column, step), start)
    return context.get_dummy_value()


def _rows_typed(*kinds: Any) -> Any:
    fits = _are_vectors(*kinds[:2]) and kinds[2] == _MATRIX
    return (types.void(*kinds), _generate_rows) if fits else None


def _combine_rows(_: Any, target: Any, weights: Any, matrix: Any) -> Any:
    """`target[:] = weights @ matrix`, over the rows and columns that both sides have."""
    return _rows_typed(target, weights, matrix)


def _add_rows(_: Any, target: Any, weights: Any, matrix: Any, picks: Any) -> Any:
    """`target += weights @ matrix[picks]`, likewise."""
    return _rows_typed(target, weights, matrix, picks)


def _lane_sums(builder: Any, vectors: list[Any]) -> Any:
    """One vector that holds the sum of each of `LANE` vectors."""
    evens, odds = (
        ir.Constant(ir.VectorType(ir.IntType(32), LANE), list(range(start, 2 * LANE, 2))) for start in (0, 1)
    )
    while len(vectors) > 1:
        vectors = [
            builder.fadd(*(builder.shuffle_vector(left, right, half) for half in (evens, odds)))
            for left, right in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def _correct_rows(_: Any, matrix: Any, target: Any, vector: Any, shrink: Any, step: Any) -> Any:
    """For `LANE` rows with `gains = matrix @ vector`: `target += step * gains`, and
    `matrix += shrink * outer(gains, vector)`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, out, source = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:3], arguments, strict=False)
        )
        width = cgutils.unpack_tuple(builder, rows.shape)[1]
        starts = [builder.gep(rows.data, [builder.mul(width, width.type(row))]) for row in range(LANE)]
        columns = partial(cgutils.for_range_slice, builder, width.type(0), width, width.type(LANE))
        totals = [cgutils.alloca_once_value(builder, _ZEROS) for _ in starts]
        with columns() as (column, _count):
            entries = builder.load(_lane_at(builder, source.data, column), align=4)
            for start, total in zip(starts, totals, strict=True):
                _accumulate(builder, total, entries, builder.load(_lane_at(builder, start, column), align=4))
        gains = _lane_sums(builder, [builder.load(total) for total in totals])
        _accumulate(builder, _lane_at(builder, out.data, width.type(0)), gains, _splat(builder, arguments[4]))
        gains = builder.fmul(gains, _splat(builder, arguments[3]))
        factors = [_shuffle(builder, gains, [row] * LANE) for row in range(LANE)]
        with columns() as (column, _count):
            entries = builder.load(_lane_at(builder, source.data, column), align=4)
            for start, factor in zip(starts, factors, strict=True):
                _accumulate(builder, _lane_at(builder, start, column), factor, entries)
        return context.get_dummy_value()

    fits = _are_vectors(target, vector) and matrix == _MATRIX
    return (types.void(matrix, target, vector, types.float32, types.float32), generate) if fits else None


combine_rows = intrinsic(_combine_rows)
add_rows = intrinsic(_add_rows)
correct_rows = intrinsic(_correct_rows)
dot = intrinsic(_dot)
add_scaled = intrinsic(_add_scaled)
