"""One computation as the search sees it: instructions, what must precede what, and buffers.

Here a buffer is just a size, the instruction that defines it, and its users. This view is derived
from the memory model and only proposes orders; the model itself decides whether to take one.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from hlo_opt.memory.dataflow import Frame, flatten
from hlo_opt.memory.footprint import Footprint, StorageRanges

BEFORE = -1  # the definer of a buffer that exists when the computation starts

Score = tuple[int, float]  # the peak, then how much of the run is spent near it


class BufferView:
    def __init__(
        self, predecessors: list[list[int]], successors: list[list[int]] | None = None
    ) -> None:
        self.count = count = len(predecessors)
        self.predecessors = predecessors
        self.successors = successors or _successors(predecessors)
        # A loop or a branch takes more than its buffers show, so the sweeps leave it in its turn.
        self.keeps_its_turn: set[int] = set()
        self._callers: set[int] = set()
        self.extra = [0] * count  # what a caller's callees need on top
        # By buffer:
        self.sizes: list[int] = []
        self.definers: list[int] = []
        self.users: list[list[int]] = []
        self.escapes: list[bool] = []  # it outlives the computation
        # By instruction:
        self.made = [0] * count
        self.uses: list[list[int]] = [[] for _ in range(count)]
        # An instruction, the buffers of which it can overwrite any one, and what that saves.
        self.overwrites: list[tuple[int, list[int], int]] = []

    def add_buffer(self, size: int, definer: int, users: list[int], escapes: bool) -> int:
        buffer = len(self.sizes)
        self.sizes.append(size)
        self.definers.append(definer)
        self.users.append(users)
        self.escapes.append(escapes)
        if definer != BEFORE:
            self.made[definer] += size
        for user in users:
            self.uses[user].append(buffer)
        return buffer

    def add_caller(self, number: int, extra: int) -> None:
        self._callers.add(number)
        self.keeps_its_turn.add(number)
        self.extra[number] = extra

    def profile(self, order: Sequence[int]) -> list[int]:
        """The bytes in use at each position."""
        count = self.count
        positions = [0] * (count + 1)  # the last is BEFORE's
        last_uses = [-1] * len(self.sizes)
        uses = self.uses
        for position, number in enumerate(order):
            positions[number] = position
            for buffer in uses[number]:
                last_uses[buffer] = position
        changes = [0] * (count + 1)
        for size, definer, end, escapes in zip(
            self.sizes, self.definers, last_uses, self.escapes, strict=True
        ):
            changes[positions[definer]] += size
            if not escapes:
                changes[(end if end >= 0 else positions[definer]) + 1] -= size
        usage = list(accumulate(changes[:-1]))
        for number, buffers, saving in self.overwrites:
            position = positions[number]
            for buffer in buffers:
                if last_uses[buffer] == position:
                    usage[position] -= saving
                    break
        for number in self._callers:
            usage[positions[number]] += self.extra[number]
        return usage


class FrameView(BufferView):
    def __init__(
        self,
        frame: Frame,
        footprint: Footprint,
        sizes: Sequence[int],
        least_size: int,
        ranges: StorageRanges,
        further_edges: Mapping[int, Sequence[int]],
    ) -> None:
        graph = frame.graph
        if graph.control_predecessors or further_edges:
            super().__init__(_with_edges(graph.inputs, graph.control_predecessors, further_edges))
        else:
            super().__init__(graph.inputs, graph.users)
        self.keeps_its_turn = {
            n for n in frame.callees if graph.instructions[n].opcode in ("while", "conditional")
        }
        self._callers = set(frame.callees)
        self._collect(frame, footprint, sizes, least_size, ranges)

    def calibrate(self, order: Sequence[int], exact: Sequence[int]) -> None:
        """Given the model's own figures by instruction, charge the difference to the callers."""
        profile = self.profile(order)
        outside = None  # what the model counts and the buffers leave out
        for number, counted in zip(order, profile, strict=True):
            if outside is None or number not in self._callers:
                outside = exact[number] - counted
            else:
                self.extra[number] += exact[number] - counted - outside

    def _collect(
        self,
        frame: Frame,
        footprint: Footprint,
        sizes: Sequence[int],
        least_size: int,
        ranges: StorageRanges,
    ) -> None:
        definitions, needed, same_as, _ = footprint.reuse.uses
        constants = footprint.model.buffers.constants
        steps, ends, graph, base = ranges.steps, ranges.ends, frame.graph, frame.base
        last_step = steps[frame.end] - 1
        results = {same_as.get(value, value) for value in needed[frame.end]}
        inner_points = {number: frame.points_under(number) for number in frame.callees}
        buffers: dict[int, int] = {}
        for number, instruction in enumerate(graph.instructions):
            point = base + number
            if instruction.opcode in ("parameter", "constant"):
                continue
            tree = frame.held[number]
            values = needed[point]
            if number in inner_points:
                values = [v for n in graph.inputs[number] for v in flatten(frame.held[n])]
                values += flatten(tree)
            for value in (*values, tree) if isinstance(tree, int) else values:
                value = same_as.get(value, value)
                buffer = buffers.get(value)
                if buffer is None:
                    if sizes[value] < least_size or value in constants:
                        continue
                    definition = definitions[value]
                    is_made_here = definition == point or definition in inner_points.get(number, ())
                    escapes = ends[value] > last_step or value in results
                    if escapes and not is_made_here:
                        continue  # it is there throughout, whatever the order
                    definer = number if is_made_here else BEFORE
                    buffers[value] = buffer = self.add_buffer(sizes[value], definer, [], escapes)
                users = self.users[buffer]
                if self.definers[buffer] != number and not (users and users[-1] == number):
                    users.append(number)
                    self.uses[number].append(buffer)
        candidates = footprint.reuse.candidates_by_value
        for new in filter(candidates.__contains__, buffers):
            number = definitions[new] - base
            if 0 <= number < self.count and number not in self._callers:
                for old_values in candidates[new]:
                    reusable = [
                        buffers[v]
                        for v in old_values
                        if v in buffers and not self.escapes[buffers[v]]
                    ]
                    if reusable:
                        self.overwrites.append((number, reusable, self.sizes[reusable[0]]))


def _with_edges(inputs: list[list[int]], *more: Mapping[int, Sequence[int]]) -> list[list[int]]:
    predecessors = inputs.copy()
    for later in {number for edges in more for number in edges}:
        earlier = [number for edges in more for number in edges.get(later, ())]
        predecessors[later] = list(dict.fromkeys(predecessors[later] + earlier))
    return predecessors


def _successors(predecessors: list[list[int]]) -> list[list[int]]:
    successors: list[list[int]] = [[] for _ in predecessors]
    for later, earlier in enumerate(predecessors):
        for number in earlier:
            successors[number].append(later)
    return successors


def score(usage: Sequence[int], scale: int) -> Score:
    """The second part lets an order win that lowers one of two equal peaks."""
    floor = scale // 2
    return max(usage), sum([(used / scale) ** 16 for used in usage if used > floor])
