"""Rounds the numbers in the rows that a model keeps, so that its file does not reveal them exactly.

A field's step follows its spread. That is too coarse for values in clusters far apart, which shows in
different values being rounded alike, row after row. The range where that happens, a *cell*, is then followed
like a field of its own, once enough rows lie in it. The rule is our own.
"""

from typing import Annotated

import numpy as np

from kwikbandit.core.arrays import Floats, Uint64s
from kwikbandit.features.basis import bucket
from kwikbandit.features.keys import absorb, finish
from kwikbandit.kernels.jit import ZERO, hot_kernel, hot_step, inlined_step
from kwikbandit.kernels.record import SavedRecord

_FIELDS = 256
_FEWEST_BITS, _MOST_BITS, _SPREAD_BITS = 10, 20, 5
"""About three digits, and six; and how many bits resolve a field's spread."""
_VARIED = 32
"""A field whose value has changed this often describes no one person, and may keep more than six digits."""
_COUNT, _CENTRE, _DEVIATION, _CHANGES, _CELLS, _ROWS, _NEAR = range(7)
"""The columns of `Spreads.moments`. CELLS counts a field's cells. ROWS counts all rows, and COUNT those that
were followed. NEAR starts the next three columns, and FAR the same three for outliers."""
_LAST_HASH, _LAST_ROUNDED, _CROWDING = range(3)
"""The hash has 8 bits: enough to see a change, too few to give a value."""
_FAR, _COLUMNS = _NEAR + 3, _NEAR + 6
_FAR_DEVIATIONS = 32
_CELL_BITS, _CELL_LEVELS, _MOST_CELLS = 8, 4, 32
"""A cell's numbers share this many more leading bits at each level. A field has at most this many cells."""
_REPEAT, _CROWDED = 24, 256
"""Another value that rounds like the last adds the first to CROWDING, and any other row takes 1 off."""
_CELL_SHARE, _CELL_ROWS = 1 / 32, 512
"""A cell is followed once it has this share of its field's rows, or this many, and at least `_VARIED`."""
_SETTLED_ROWS, _STRIDE = 512, 13
"""After this many rows, a field without cells follows only one row in so many, to save time."""
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_MANTISSA = 53
_QUICK_ROWS = 128
"""For this many rows a field's centre and deviation move fast, to get away from a first value that is odd."""


class Spreads(SavedRecord):
    """The centre and the median deviation of each field. Fields beyond half of the table get three digits."""

    saved_as = "models.Spreads"

    keys: Annotated[Uint64s, "buckets"]
    moments: Annotated[Floats, "buckets", "moments"]
    count: int
    cell_count: int
    """Cells take up to another quarter of the table."""
    resolved_cells: int
    """How many cells have been followed for long enough to show their spread."""

    def __init__(self, fields: int = _FIELDS) -> None:
        buckets = 2 << (fields - 1).bit_length()
        self.keys = np.zeros(buckets, np.uint64)
        self.moments = np.zeros((buckets, _COLUMNS))

    def restored(self) -> None:
        buckets = len(self.keys)
        fits = buckets.bit_count() == 1 and self.moments.shape == (buckets, _COLUMNS)
        if not (
            fits
            and buckets > 1
            and np.count_nonzero(self.keys) == self.count + self.cell_count
            and 0 <= 2 * self.count <= buckets
            and 0 <= 4 * self.cell_count <= buckets
        ):
            raise ValueError("the spreads have inconsistent shapes")

    def round(self, packed: bytes) -> tuple[bytes, "Spreads"]:
        """A packed context rounded, and the spreads for the next. These stay as they are."""
        words = np.frombuffer(packed, np.uint64).copy()
        after = self.shallow_copy()
        after.keys = self.keys.copy()
        after.moments = self.moments.copy()
        round_packed(after, words)
        return words.tobytes(), after

    def round_row(self, row: Floats) -> tuple[Floats, "Spreads"]:
        """`round` for a vector, whose places are its fields."""
        count = len(row)
        head = np.array([count, *range(4, 4 * count + 1, 4)], np.uint64)
        packed, after = self.round(head.tobytes() + np.asarray(row, np.float64).tobytes())
        return np.frombuffer(packed, np.float64, count, head.nbytes), after


@hot_step
def _to_bits(value: float, bits: int) -> float:
    """Round to this many significant bits: add half a last place to the bit pattern, and truncate."""
    dropped = np.uint64(_MANTISSA - bits)
    pattern = np.float64(value).view(np.uint64) + (np.uint64(1) << (dropped - np.uint64(1)))
    return float(np.uint64(pattern >> dropped << dropped).view(np.float64)) if abs(value) < 1e300 else value


@hot_step
def three_digits(value: float) -> float:
    return _to_bits(value, ZERO + _FEWEST_BITS)


@hot_step
def _exponent(value: float) -> int:
    return int(np.int64(np.float64(abs(value)).view(np.uint64) >> np.uint64(_MANTISSA - 1)))


@hot_step
def _track(moments: Floats, value: float) -> None:
    """Update a field's centre and deviation.

    Both are stochastic approximations (Robbins and Monro, 1951), of Huber's mean and of the median distance
    from it, so that outliers such as 0 for "unknown" do not hide small differences between the rest.
    """
    moments[_COUNT] += 1
    if moments[_COUNT] == 1:
        moments[_CENTRE] = value
    distance = value - moments[_CENTRE]
    deviation = moments[_DEVIATION] or abs(distance)
    rate, factor = (0.25, 1.5) if moments[_COUNT] < _QUICK_ROWS else (1 / moments[_COUNT], 1.05)
    moments[_CENTRE] += rate * min(max(distance, -2 * deviation), 2 * deviation)
    moments[_DEVIATION] = deviation * (factor if abs(distance) > deviation else 1 / factor)


@hot_step
def _most_bits(moments: Floats) -> int:
    return _MANTISSA - 1 if moments[_CHANGES] >= _VARIED else _MOST_BITS


@hot_step
def _bits_for(moments: Floats, value: float, bits: int) -> int:
    """`bits` or more, to resolve the deviation of a field or cell, or this value's own if that is larger."""
    spread = max(moments[_DEVIATION], abs(value - moments[_CENTRE]))
    needed = _exponent(value) - _exponent(spread) + _SPREAD_BITS
    return max(min(needed, _most_bits(moments)), bits) if moments[_DEVIATION] > 0 else bits


@hot_step
def _follow(moments: Floats, value: float, bits: int) -> tuple[int, bool]:
    """Follow a value in its field or cell. Returns `bits` or more, and whether they are too few here."""
    _track(moments, _to_bits(value, _most_bits(moments)))
    bits = _bits_for(moments, value, bits)
    # Outliers are compared with each other, since those of a small cluster seldom come in a row.
    last = moments[_FAR if abs(value - moments[_CENTRE]) > _FAR_DEVIATIONS * moments[_DEVIATION] else _NEAR :]
    mark = np.float64(np.float64(value).view(np.uint64) * _SCATTER >> np.uint64(56))
    has_changed, rounded = mark != last[_LAST_HASH], _to_bits(value, bits)
    is_repeat = has_changed & (rounded == last[_LAST_ROUNDED])
    moments[_CHANGES] += has_changed
    last[_CROWDING] = min(max(last[_CROWDING] + (_REPEAT if is_repeat else -1), 0), _CROWDED)
    last[_LAST_HASH], last[_LAST_ROUNDED] = mark, rounded
    return bits, is_repeat & (last[_CROWDING] == _CROWDED)


@inlined_step
def _bits_in_cells(spreads: Spreads, slot: int, value: float, bits: int, is_crowded: bool) -> int:
    """Follow a value through the cells of the field in this slot, and add a cell where one is needed."""
    field, key = spreads.moments[slot], spreads.keys[slot]
    for level in range(1, _CELL_LEVELS + 1):
        leading = np.float64(value).view(np.uint64) >> np.uint64(_MANTISSA - level * _CELL_BITS)
        key = finish(absorb(key, leading))
        slot = bucket(spreads.keys, key)
        if not spreads.keys[slot]:
            if (
                is_crowded
                and field[_CELLS] < _MOST_CELLS
                and 4 * (spreads.cell_count + 1) <= len(spreads.keys)
            ):
                spreads.keys[slot], spreads.cell_count = key, spreads.cell_count + 1
                field[_CELLS] += 1
            break
        cell = spreads.moments[slot]
        cell[_ROWS] += 1
        if cell[_ROWS] < max(min(_CELL_SHARE * field[_ROWS], _CELL_ROWS), _VARIED):
            break
        bits, is_crowded = _follow(cell, value, bits)
        spreads.resolved_cells += cell[_COUNT] == _QUICK_ROWS
    return bits


@hot_kernel
def round_packed(spreads: Spreads, words: Uint64s) -> None:
    """Round a packed context's numbers to three digits, or to a 32nd of their spread if that is finer."""
    count = int(np.int64(words[0]))
    numbers = words.view(np.float64)
    for place in range(1, count + 1):
        value = numbers[count + place]
        slot = bucket(spreads.keys, words[place])
        bits = ZERO + _FEWEST_BITS
        if not spreads.keys[slot] and 2 * spreads.count < len(spreads.keys):
            spreads.keys[slot], spreads.count = words[place], spreads.count + 1
        if spreads.keys[slot] and abs(value) < 1e100:
            moments = spreads.moments[slot]
            moments[_ROWS] += 1
            if (
                moments[_ROWS] > _SETTLED_ROWS
                and np.uint64(moments[_ROWS]) % np.uint64(_STRIDE)
                and not moments[_CELLS]
            ):
                bits = _bits_for(moments, value, bits)
            else:
                bits, is_crowded = _follow(moments, value, bits)
                if is_crowded or moments[_CELLS]:
                    bits = _bits_in_cells(spreads, slot, value, bits, is_crowded)
        numbers[count + place] = _to_bits(value, bits)
