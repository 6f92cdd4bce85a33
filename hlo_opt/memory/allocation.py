"""What a compiler allocates for an order: a model of XLA's buffer assignment.

Arguments and outputs have allocations of their own, for the whole run. On a CPU or a GPU, a
temporary reuses the allocation of an output or a donated argument that is free throughout its live
range. The other temporaries are packed into one block, which has gaps, so it is larger than what is
ever live in it.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from hlo_opt.ir.module import callees_first
from hlo_opt.memory.aliasing import Buffers, InPlace, groups
from hlo_opt.memory.dataflow import Frame, Values, flatten, top
from hlo_opt.memory.live_ranges import LiveRanges, MemoryModel, Orders, Uses, take_turns

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class BackEnd(NamedTuple):
    alignment: int  # in the block of temporaries
    reuses_outputs: bool  # whether temporaries may use their space
    table_alignment: int = 1  # of a tuple's table of pointers
    margin_percent: int = 0  # of all that is allocated
    margin_bytes: int = 0


BACK_ENDS = {
    "cpu": BackEnd(64, True),
    "gpu": BackEnd(256, True, margin_bytes=1024),
    # A TPU's compiler is closed, and takes more than its text shows. The margin is a fit.
    "tpu": BackEnd(16384, False, table_alignment=512, margin_percent=3, margin_bytes=2 << 20),
}


class Assignment(NamedTuple):
    """For one order."""

    live: LiveRanges  # a value that is overwritten ends at the step before
    overwritten: dict[int, int]  # by the new value: the old one whose storage it took
    in_block: list[int]  # values
    block_bytes: int


class _Chunk(NamedTuple):
    """Values that have one offset in the block."""

    size: int
    spans: list[tuple[int, int]]  # the live ranges; the first value's comes first


class BufferAssignment:
    """Assigns the default memory space, for any number of orders of one module."""

    def __init__(self, model: MemoryModel, sizes: list[int], outputs: Sequence[int]) -> None:
        """`sizes` are by value, and 0 for what takes no room there."""
        module, values = model.module, model.values
        self._model = model
        self._back_end = BACK_ENDS[module.platform or ""]
        self._in_place = InPlace(module.platform)
        aliasing = Buffers(values, module.attributes["input_output_alias"], self._in_place)
        self._shared = aliasing.shared
        # Constants are part of the program's code, and a trivial phi is another value's name.
        self.sizes = sizes = sizes.copy()
        for value in (*aliasing.constants, *aliasing.same_as):
            sizes[value] = 0
        self._uses = Uses(
            model.uses.definitions, values.needed, aliasing.same_as, aliasing.read_only
        )
        entry = values.frames[0]
        parameters = {value for value, start in values.parameters if start == entry.start}
        fixed = aliasing.read_only | aliasing.constants
        grouped = {value for buffer in self._shared for value in buffer}
        alone = [[v] for v, size in enumerate(sizes) if size and v not in grouped]
        buffers = [b for b in (*self._shared, *alone) if fixed.isdisjoint(b) and self._size(b)]
        rank = _post_order_ranks(values, values.frames)
        # XLA numbers its values with callees first, and the packing breaks ties by that number.
        places = {
            computation: n for n, computation in enumerate(callees_first(module.computations))
        }
        frames = sorted(values.frames, key=lambda frame: places[frame.graph.computation])
        self._rank = _post_order_ranks(values, frames)
        buffers.sort(key=lambda buffer: (-self._size(buffer), min(map(rank.__getitem__, buffer))))
        external = parameters.union(outputs)
        # Each of these has an allocation of its own, and the caller does not keep its contents.
        self._reusable = [buffer for buffer in buffers if not external.isdisjoint(buffer)]
        self._temporaries = [buffer for buffer in buffers if external.isdisjoint(buffer)]
        # A tuple's table of pointers shares its space with nothing. A TPU's are not in the block.
        elsewhere = {*flatten(entry.held[entry.graph.root]), *parameters, *fixed, *aliasing.same_as}
        tuples = [
            [v] for v, shape in enumerate(values.shapes) if shape.is_tuple and v not in grouped
        ]
        tuples += [buffer for buffer in self._shared if values.shapes[buffer[0]].is_tuple]
        tables = [values.shapes[b[0]].byte_size for b in tuples if elsewhere.isdisjoint(b)]
        self._tables = sorted(tables, reverse=True) * (module.platform != "tpu")
        self._is_alone = {buffer[0] for buffer in alone}
        self._overwritable_values: dict[int, list[tuple[int, int]]] = {}

    def assign(self, orders: Orders) -> Assignment:
        live = self._model.live_ranges(orders, self._uses)
        take_turns(self._shared, live)
        _, starts, ends = live
        overwritten = {
            new: old
            for buffer in self._shared
            for old, new in pairwise(sorted(buffer, key=lambda v: (starts[v], ends[v], v)))
            if ends[old] == starts[new]
        }
        unassigned = self._temporaries
        if self._back_end.reuses_outputs:
            unassigned = self._reuse_allocations(live, overwritten)
        chunks = self._chunks(unassigned, live, overwritten)
        for new, old in overwritten.items():
            ends[old] = starts[new] - 1
        # XLA tries the largest first and the longest lived first, and keeps the smaller block.
        by_size = sorted(chunks, key=lambda c: (-c.size, c.spans[0][0] - c.spans[0][1]))
        by_life = sorted(
            chunks, key=lambda c: (c.spans[0][0] - max(end for _, end in c.spans), -c.size)
        )
        block = min(_packed(order, self._back_end.alignment) for order in (by_size, by_life))
        for size in self._tables:
            block += -block % self._back_end.alignment + size
        in_block = [value for buffer in unassigned for value in buffer]
        return Assignment(live, overwritten, in_block, block)

    def total(self, fixed_bytes: int, block_bytes: int) -> int:
        """All that is allocated. Where we cannot be exact, it errs high."""
        _, _, alignment, percent, extra = self._back_end
        tuples = [node for node in self._model.module.entry.root.shape.nodes() if node.is_tuple]
        total = (
            fixed_bytes + block_bytes + sum(t.byte_size + -t.byte_size % alignment for t in tuples)
        )
        return total + (total * percent // 100 + extra if block_bytes else 0)

    def temporary_sizes(self) -> list[int]:
        """By value, and 0 for what is in the space of an argument or an output."""
        temporaries = {value for buffer in self._temporaries for value in buffer}
        return [size * (value in temporaries) for value, size in enumerate(self.sizes)]

    def overwritable(self, new: int) -> list[int]:
        """In the block, where the operand itself must define the value."""
        definers = self._model.values.definers
        return [old for old, operand in self._overwritable(new) if definers[old] == operand]

    def _size(self, buffer: Sequence[int]) -> int:
        return max([self.sizes[value] for value in buffer])

    def _reuse_allocations(self, live: LiveRanges, overwritten: dict[int, int]) -> list[list[int]]:
        """From the largest temporary down, put each in an output's space. Returns the others."""
        steps, starts, ends = live
        allocations = self._reusable[::-1]
        sizes = [*map(self._size, allocations)]
        occupancy = _Occupancy(len(allocations), live)
        allocation_of: dict[int, int] = {}
        starting: dict[int, dict[int, int]] = {}  # by step and allocation: the value
        ending: dict[int, dict[int, int]] = {}

        def occupy(allocation: int, buffer: list[int]) -> None:
            for value in buffer:
                allocation_of[value] = allocation
                starting.setdefault(starts[value], {})[allocation] = value
                ending.setdefault(ends[value], {})[allocation] = value
                occupancy.add(allocation, value)

        def overwrites(buffer: list[int]) -> dict[int, dict[int, int]]:
            """By allocation: the values that could overwrite one of its own, or be overwritten."""
            found: dict[int, dict[int, int]] = {}
            for value in buffer:
                for old, _ in self._overwritable(value):
                    dying = ending.get(starts[value], {}).get(allocation_of.get(old, -1))
                    if dying == old and self._can_share(value, old, steps):
                        found.setdefault(allocation_of[old], {})[value] = old
                for allocation, new in starting.get(ends[value], {}).items():
                    if self._can_share(new, value, steps):
                        found.setdefault(allocation, {})[new] = value
            return found

        for allocation, buffer in enumerate(allocations):
            occupy(allocation, buffer)
        unassigned = []
        for buffer in self._temporaries:
            smallest = bisect_left(sizes, self._size(buffer))
            free, shared = ~occupancy.busy(buffer) % (1 << len(allocations)), overwrites(buffer)
            for allocation, pairs in shared.items():
                if occupancy.is_busy_only_at(allocation, buffer, {starts[new] for new in pairs}):
                    free |= 1 << allocation
            if not (free := free >> smallest << smallest):
                unassigned.append(buffer)
                continue
            # An operand's allocation comes first, and then the smallest, which is the lowest bit.
            operands = filter(allocation_of.__contains__, self._operands_of(buffer))
            preferred = (n for n in map(allocation_of.__getitem__, operands) if free >> n & 1)
            allocation = next(preferred, (free & -free).bit_length() - 1)
            overwritten.update(shared.get(allocation, {}))
            occupy(allocation, buffer)
        return unassigned

    def _chunks(
        self, buffers: list[list[int]], live: LiveRanges, overwritten: dict[int, int]
    ) -> list[_Chunk]:
        """In the block, a result also shares the offset of an operand that dies as it is made."""
        _, starts, ends = live
        free = {buffer[0] for buffer in buffers if buffer[0] in self._is_alone}
        pairs = [pair for buffer in buffers for pair in pairwise(buffer)]
        values = [value for buffer in buffers for value in buffer]
        values.sort(key=lambda value: (starts[value], ends[value], self._rank[value], value))
        # XLA's clock ticks once for each value that starts or ends, and it breaks ties by that.
        events: list[tuple[int, bool, int, int]] = []
        for new in values:
            for old in self.overwritable(new) if new in self._is_alone else ():
                if old in free and ends[old] == starts[new]:
                    free.remove(old)
                    overwritten[new] = old
                    pairs.append((old, new))
                    events.append((starts[new], False, len(events), old))
                    break
            events.append((starts[new], False, len(events), new))
        for value in values:
            if value in free or value not in self._is_alone:
                events.append((max(ends[value], starts[value]), True, len(events), value))
        ticks: dict[int, list[int]] = {value: [] for value in values}
        for tick, (*_, value) in enumerate(sorted(events)):
            ticks[value].append(tick)
        chunks = groups(pairs)
        grouped = {value for chunk in chunks for value in chunk}
        chunks += [buffer for buffer in buffers if buffer[0] not in grouped]
        firsts = [min(chunk, key=ticks.__getitem__) for chunk in chunks]
        return [
            _Chunk(self._size(chunk), sorted([(ticks[v][0], ticks[v][1]) for v in chunk]))
            for _, _, chunk in sorted(
                zip(map(self._rank.__getitem__, firsts), firsts, chunks, strict=True)
            )
        ]

    def _operands_of(self, buffer: list[int]) -> Iterator[int]:
        values = self._model.values
        for value in buffer:
            frame, number = values.place(values.definers[value])
            for operand in frame.graph.inputs[number]:
                held = top(frame.held[operand])
                yield self._uses.same_as.get(held, held)

    def _can_share(self, new: int, old: int, steps: list[int]) -> bool:
        """In an output's space. An older XLA asks only about the last holder of `old`."""
        operands = [operand for value, operand in self._overwritable(new) if value == old]
        if operands and self._model.module.is_from_jax_before(0, 11, 1):
            return max(self._holders[old], key=steps.__getitem__) in operands
        return bool(operands)

    @cached_property
    def _holders(self) -> dict[int, list[int]]:
        """By value: the points whose results have it, such as tuples and bitcasts."""
        found: dict[int, list[int]] = {}
        for frame in self._model.values.frames:
            for point, tree in enumerate(frame.held, frame.base):
                for value in flatten(tree):
                    found.setdefault(self._uses.same_as.get(value, value), []).append(point)
        return found

    def _overwritable(self, new: int) -> list[tuple[int, int]]:
        """The values that it may be written over, each with the point of its operand."""
        if new not in self._overwritable_values:
            values = self._model.values
            frame, number = values.place(values.definers[new])
            nodes, found = flatten(frame.held[number]), []
            user = frame.graph.instructions[number]
            for operand in self._in_place.reusable(user, nodes.index(new)) if new in nodes else ():
                position = frame.graph.number[operand]
                held = top(frame.held[position])
                old = self._uses.same_as.get(held, held)
                found.append((old, frame.base + position))
            self._overwritable_values[new] = found
        return self._overwritable_values[new]


def _post_order_ranks(values: Values, frames: Sequence[Frame]) -> list[int]:
    """By value: where its instruction comes in a walk from the root. XLA breaks ties by that."""
    ranks = [0] * len(values.needed)
    points = [frame.base + number for frame in frames for number in frame.graph.post_order()]
    for rank, point in enumerate(points):
        ranks[point] = rank
    return [*map(ranks.__getitem__, values.definers)]


class _Occupancy:
    """At each step, a bit for each allocation that holds a value."""

    def __init__(self, allocations: int, live: LiveRanges) -> None:
        import numpy as np

        self._live, self._any = live, np.bitwise_or.reduce
        self._bits = np.zeros((max(live.steps) + 1, allocations // 64 + 1), "<u8")

    def add(self, allocation: int, value: int) -> None:
        self._during(value)[:, allocation // 64] |= self._bits.dtype.type(1 << allocation % 64)

    def busy(self, buffer: list[int]) -> int:
        bits = 0
        for value in buffer:
            bits |= int.from_bytes(self._any(self._during(value)).tobytes(), "little")
        return bits

    def is_busy_only_at(self, allocation: int, buffer: list[int], steps: set[int]) -> bool:
        bit = self._bits.dtype.type(1 << allocation % 64)
        for value in buffer:
            column = self._during(value)[:, allocation // 64] & bit
            found = column.nonzero()[0] + self._live.starts[value]
            if len(found) > len(steps) or not steps.issuperset(found.tolist()):
                return False
        return True

    def _during(self, value: int) -> "NDArray[np.uint64]":
        return self._bits[self._live.starts[value] : self._live.ends[value] + 1]


def _packed(chunks: Sequence[_Chunk], alignment: int) -> int:
    """The size of the block, if each in turn goes into the tightest gap that stays free."""
    import numpy as np

    spans = np.array([span for chunk in chunks for span in chunk.spans], np.int64).reshape(-1, 2)
    starts, ends = np.ascontiguousarray(spans.T)
    bottoms, tops = np.zeros_like(starts), np.zeros_like(starts)
    placed = block = 0
    for size, own in chunks:
        clash = np.zeros(placed, bool)
        for start, end in _joined(own):
            clash |= (starts[:placed] <= end) & (ends[:placed] >= start)
        others = np.flatnonzero(clash)
        others = others[np.argsort(bottoms[others])]
        floors = np.maximum.accumulate(np.append(0, tops[others]))
        gaps = bottoms[others] - floors[:-1]
        fitting = np.flatnonzero(gaps >= size)
        offset = int(floors[fitting[np.argmin(gaps[fitting])] if len(fitting) else -1])
        bottoms[placed : placed + len(own)] = offset
        tops[placed : placed + len(own)] = offset + size + -size % alignment
        placed, block = placed + len(own), max(block, offset + size)
    return block


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined = [spans[0]]
    for start, end in spans[1:]:
        if start <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
