"""One computation as the search sees it: instructions, what must precede what, and items.

An item is storage with a size, an instruction that makes it, and users. This view is derived from
the memory model and only proposes orders; the model itself decides whether to take one.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from hlo_opt.analysis.footprint import Footprint, Occupancy
from hlo_opt.analysis.forwarding import flatten
from hlo_opt.analysis.values import Frame

BEFORE = -1  # the maker of an item that exists when the computation starts

Score = tuple[int, float]  # the peak, then how much of the run is spent near it


class Items:
    def __init__(
        self,
        frame: Frame,
        footprint: Footprint,
        sizes: Sequence[int],
        least_size: int,
        occupancy: Occupancy,
        further_edges: Mapping[int, Sequence[int]],
    ) -> None:
        graph = frame.graph
        self.count = count = len(graph)
        self.predecessors, self.successors = graph.inputs, graph.users
        if graph.control_predecessors or further_edges:
            self._add_edges(graph.control_predecessors, further_edges)
        # A loop or a branch takes more than its items show, so the sweeps leave it in its turn.
        self.keeps_its_turn = {
            n for n in frame.callees if graph.instructions[n].opcode in ("while", "conditional")
        }
        self._callers = set(frame.callees)
        self.extra = [0] * count  # what a caller's callees need on top; see `calibrate`
        # By item:
        self.sizes: list[int] = []
        self.makers: list[int] = []
        self.users: list[list[int]] = []
        self.escapes: list[bool] = []  # it outlives the computation
        # By instruction:
        self.made = [0] * count
        self.uses: list[list[int]] = [[] for _ in range(count)]
        # An instruction, the items of which it can overwrite any one, and what that saves.
        self.overwrites: list[tuple[int, list[int], int]] = []
        self._collect(frame, footprint, sizes, least_size, occupancy)

    def profile(self, order: Sequence[int]) -> list[int]:
        """The bytes in use at each position."""
        count = self.count
        positions = [0] * (count + 1)  # the last is BEFORE's
        last_uses = [-1] * len(self.sizes)
        uses = self.uses
        for position, number in enumerate(order):
            positions[number] = position
            for item in uses[number]:
                last_uses[item] = position
        changes = [0] * (count + 1)
        for size, maker, end, escapes in zip(
            self.sizes, self.makers, last_uses, self.escapes, strict=True
        ):
            changes[positions[maker]] += size
            if not escapes:
                changes[(end if end >= 0 else positions[maker]) + 1] -= size
        usage = list(accumulate(changes[:-1]))
        for number, items, saving in self.overwrites:
            position = positions[number]
            for item in items:
                if last_uses[item] == position:
                    usage[position] -= saving
                    break
        for number in self._callers:
            usage[positions[number]] += self.extra[number]
        return usage

    def calibrate(self, order: Sequence[int], exact: Sequence[int]) -> None:
        """Given the model's own figures by instruction, charge the difference to the callers."""
        profile = self.profile(order)
        outside = None  # what the model counts and the items leave out
        for number, counted in zip(order, profile, strict=True):
            if outside is None or number not in self._callers:
                outside = exact[number] - counted
            else:
                self.extra[number] += exact[number] - counted - outside

    def _add_edges(self, *edge_sets: Mapping[int, Sequence[int]]) -> None:
        self.predecessors = self.predecessors.copy()
        for later in {number for edges in edge_sets for number in edges}:
            earlier = [number for edges in edge_sets for number in edges.get(later, ())]
            self.predecessors[later] = list(dict.fromkeys(self.predecessors[later] + earlier))
        self.successors = [[] for _ in range(self.count)]
        for later, earlier in enumerate(self.predecessors):
            for number in earlier:
                self.successors[number].append(later)

    def _collect(
        self,
        frame: Frame,
        footprint: Footprint,
        sizes: Sequence[int],
        least_size: int,
        occupancy: Occupancy,
    ) -> None:
        births, needed, stand_ins, _ = footprint.handovers.lifetimes
        constants = footprint.model.buffers.constants
        steps, ends, graph, base = occupancy.steps, occupancy.ends, frame.graph, frame.base
        last_step = steps[frame.end] - 1
        results = {stand_ins.get(value, value) for value in needed[frame.end]}
        inner_points = {number: frame.points_under(number) for number in frame.callees}
        items: dict[int, int] = {}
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
                value = stand_ins.get(value, value)
                item = items.get(value)
                if item is None:
                    if sizes[value] < least_size or value in constants:
                        continue
                    birth = births[value]
                    is_made_here = birth == point or birth in inner_points.get(number, ())
                    escapes = ends[value] > last_step or value in results
                    if escapes and not is_made_here:
                        continue  # it is there throughout, whatever the order
                    items[value] = item = len(self.sizes)
                    self.sizes.append(sizes[value])
                    self.makers.append(number if is_made_here else BEFORE)
                    self.users.append([])
                    self.escapes.append(escapes)
                    self.made[number] += sizes[value] * is_made_here
                users = self.users[item]
                if self.makers[item] != number and not (users and users[-1] == number):
                    users.append(number)
                    self.uses[number].append(item)
        chances = footprint.handovers.chances_by_taker
        for taker in filter(chances.__contains__, items):
            number = births[taker] - base
            if 0 <= number < self.count and number not in self._callers:
                for givers in chances[taker]:
                    offers = [items[v] for v in givers if v in items and not self.escapes[items[v]]]
                    if offers:
                        self.overwrites.append((number, offers, self.sizes[offers[0]]))


def score(usage: Sequence[int], scale: int) -> Score:
    """The second part lets an order win that lowers one of two equal peaks."""
    floor = scale // 2
    return max(usage), sum([(used / scale) ** 16 for used in usage if used > floor])
