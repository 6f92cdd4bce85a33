"""The metrics that gates use, and the parts that each is made of."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from hlo_opt.analysis.provenance import NO_GROUP, Trail, needs_metadata, own_label
from hlo_opt.cost.figures import leaf_elements
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.cost.opcode_counts import count_opcodes, counted_as, with_fused
from hlo_opt.ir.graph import Instruction
from hlo_opt.ir.opcodes import COLLECTIVE, IDLE_OPCODES, with_trait
from hlo_opt.ir.shapes import Shape
from hlo_opt.memory.peak import IDLE, LiveArray, Peak, UnboundedError
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.groups import visits
from hlo_opt.reports.document import document_head
from hlo_opt.reports.growth.layers import without_numbers
from hlo_opt.reports.growth.moved_lines import short_names
from hlo_opt.reports.memory.origins import IDLE_LABEL, Origins
from hlo_opt.units import format_bytes, format_count

COSTS = "flops", "matmul_flops", "bytes_accessed", "collective_bytes"
PEAK = "peak_bytes"
SPACE = "peak_bytes."  # and the number of a memory space other than the default one
COUNT = "count."
STORED_PARTS = 24  # for each metric
TELLING_KEYS = "source", "scope", "shape"  # what growth is grouped by unless asked, the best first

_WATCHED = with_trait(COLLECTIVE) | {"convolution", "copy", "custom-call", "dot"}
_HASHES_OF_A_LINE = 16
_KIND_LABELS = {"parameter": "(arguments)", IDLE: IDLE_LABEL}


class Contribution(NamedTuple):
    """What one instruction, for one of its callers, adds to a metric."""

    instruction: Instruction
    shape: Shape
    trail: Trail
    amount: int
    part: str  # a hash of its opcode, shape, phase and scope, which edits elsewhere leave alone
    kind_label: str | None = None  # for memory that no line of the program makes

    def group(self, key: str) -> str:
        if self.kind_label == IDLE_LABEL:
            return IDLE_LABEL
        if needs_metadata(key):
            return self.kind_label or self.trail.label(key) or NO_GROUP
        return self.shape.plain.text if key == "shape" else own_label(self.instruction, key)


class Summary:
    def __init__(self, analyses: Analyses) -> None:
        self._analyses = analyses
        self.analysis = analyses.stated_cost  # what one profile counted is no bound
        self.head = document_head(analyses)
        self.provenance = analyses.provenance
        self._shares: dict[str, list[Contribution]] = {}
        self._traced: dict[tuple[Instruction, Trail | None], tuple[Trail, str]] = {}

    @cached_property
    def peak(self) -> Peak | None:
        try:
            return self._analyses.peak
        except UnboundedError:
            return None

    @cached_property
    def spaces(self) -> dict[str, int]:
        peaks = self.peak.other_spaces if self.peak else {}
        return {f"{SPACE}{space}": size for space, size in sorted(peaks.items())}

    @cached_property
    def counts(self) -> dict[str, int]:
        return {COUNT + key: n for key, n in sorted(count_opcodes(self.analysis).items())}

    @property
    def watched_counts(self) -> list[str]:
        """Those that say most about a change. Only their parts are stored."""
        return [name for name in self.counts if name.removeprefix(COUNT) in _WATCHED]

    def metric(self, name: str) -> int | None:
        """None for the peaks of a module with an unbounded dimension."""
        if name == PEAK:
            return self.peak.bytes if self.peak else None
        if name.startswith(SPACE):
            return self.spaces.get(name, 0) if self.peak else None
        if name in COSTS:
            return self._worst[name].total.figures()[name]
        return self.counts.get(name, 0)

    def metrics(self) -> dict[str, int | None]:
        return {name: self.metric(name) for name in (*COSTS, PEAK, *self.spaces, *self.counts)}

    def shares(self, metric: str) -> list[Contribution]:
        """They add up to it; but those of a count are in every branch of a conditional."""
        if metric not in self._shares:
            self._shares[metric] = list(self._find_shares(metric))
        return self._shares[metric]

    def groups(self, metric: str, key: str) -> dict[str, list[Contribution]]:
        found = defaultdict(list)
        for share in self.shares(metric):
            found[share.group(key)].append(share)
        return found

    def shares_in_memory(self, live_arrays: Iterable[LiveArray]) -> Iterator[Contribution]:
        for array in live_arrays:
            writer, trail = array.place.instruction, self._origins.trail(array)
            part = _part(writer, array.shape, self._origins.written_trail(array))
            part = IDLE if array.kind == IDLE else part
            yield Contribution(
                writer, array.shape, trail, array.size, part, _KIND_LABELS.get(array.kind)
            )

    @cached_property
    def telling_key(self) -> str:
        """Lines, unless one line calls a whole library's model and its scopes say more."""
        sources = Counter(trail.source for _, trail in self._named if trail.source)
        scopes = {trail.scope for _, trail in self._named if trail.scope}
        is_one_line = 2 * max(sources.values(), default=0) > sources.total()
        if (is_one_line or not sources) and len(scopes) > len(sources):
            return "scope"
        return "source" if sources else "shape"

    def can_tell(self, key: str) -> bool:
        return not needs_metadata(key) or any(trail.label(key) for _, trail in self._named)

    @cached_property
    def lines(self) -> dict[str, str]:
        """For each source line, hashes of what it asks for, by which it is found after a move."""
        asked: defaultdict[str, set[tuple[str, int, int]]] = defaultdict(set)
        for instruction, trail in self._named:
            if trail.source:
                operations = asked[trail.source]
                if instruction.opcode not in IDLE_OPCODES:
                    name = self.provenance.op_name(instruction) or instruction.opcode
                    primitive = name.partition("[")[0].rpartition("/")[2]
                    words = " ".join([trail.function or "", *trail.scope[-1:], primitive])
                    frame = self.provenance.frame(instruction)
                    operations.add(
                        (words, frame.width if frame else 0, leaf_elements(instruction.shape))
                    )
        return {source: _hashes_of_line(operations) for source, operations in asked.items()}

    def to_dict(self) -> dict[str, Any]:
        """The `summary-json` document."""
        return {
            **self.head,
            "complete": not self.analysis.unknown,
            "metrics": self.metrics(),
            "output_bytes": self.peak.output_bytes if self.peak else None,
            "aliased_bytes": self.peak.aliased_bytes if self.peak else None,
            "parts": {
                name: self._largest_parts(name) for name in (*COSTS, PEAK, *self.watched_counts)
            },
            **self._stored_groups(),
        }

    def _largest_parts(self, metric: str) -> dict[str, int]:
        parts = amounts_of(by_part(share for share in self.shares(metric) if share.part != IDLE))
        return dict(sorted(parts.items(), key=lambda part: (-part[1], part[0]))[:STORED_PARTS])

    def _stored_groups(self) -> dict[str, Any]:
        key = self.telling_key
        lines = self.lines if key == "source" else {}
        short = short_names(lines)
        groups = {}
        for metric in *COSTS, PEAK, *self.spaces, *self.watched_counts:
            amounts: Counter[str] = Counter()
            for group, amount in amounts_of(self.groups(metric, key)).items():
                amounts[short.get(group, group)] += amount
            groups[metric] = dict(sorted(amounts.items()))
        stored_lines = dict(sorted((short[source], asked) for source, asked in lines.items()))
        return {"group_by": key, "groups": groups, "lines": stored_lines}

    def _find_shares(self, metric: str) -> Iterator[Contribution]:
        if metric == PEAK:
            yield from self.shares_in_memory(self.peak.live_arrays if self.peak else [])
        elif metric.startswith(SPACE):
            space = int(metric.removeprefix(SPACE))
            yield from self.shares_in_memory(self.peak.live_arrays_in(space) if self.peak else [])
        elif metric in COSTS:
            analysis = self._worst[metric]
            for computation, within, runs in visits(analysis, self.provenance, "source"):
                for instruction, cost in analysis.costs_in(computation):
                    if getattr(cost, metric) and (amount := getattr(cost.times(*runs), metric)):
                        yield self._share(instruction, within, amount)
        else:
            for instruction, count in self._executions[metric.removeprefix(COUNT)]:
                yield self._share(instruction, None, count)

    def _share(self, instruction: Instruction, within: Trail | None, amount: int) -> Contribution:
        if (known := self._traced.get((instruction, within))) is None:
            shape, provenance = instruction.shape, self.provenance
            part = _part(instruction, shape, provenance.written_trail(instruction))
            known = self._traced[instruction, within] = provenance.trail(instruction, within), part
        return Contribution(instruction, instruction.shape, known[0], amount, known[1])

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.provenance, self._analyses.peak)

    @cached_property
    def _named(self) -> list[tuple[Instruction, Trail]]:
        """The instructions that run and have metadata."""
        return [
            (instruction, self.provenance.trail(instruction))
            for computation in self.analysis.costs
            for instruction in computation.instructions
            if instruction.metadata
        ]

    @cached_property
    def _worst(self) -> dict[str, CostAnalysis]:
        """Each cost has its own worst branches, so that few flops cannot hide a collective."""
        return {name: self.analysis.worst_for(name) for name in COSTS}

    @cached_property
    def _executions(self) -> defaultdict[str | None, list[tuple[Instruction, int]]]:
        found = defaultdict(list)
        # A branch that the cost leaves out has no executions, and may still be to blame.
        runs = {c: runs.executions or 1 for c, runs in self.analysis.runs.items()}
        for instruction, count in with_fused(runs):
            found[counted_as(instruction)].append((instruction, count))
        return found


def by_part(shares: Iterable[Contribution]) -> dict[str, list[Contribution]]:
    found = defaultdict(list)
    for share in shares:
        found[share.part].append(share)
    return found


def amounts_of(groups: Mapping[str, Sequence[Contribution]]) -> dict[str, int]:
    return {group: sum([share.amount for share in shares]) for group, shares in groups.items()}


def spell(metric: str, amount: int) -> str:
    if metric.startswith(COUNT):
        return f"{amount:,}"
    return format_bytes(amount) if "bytes" in metric else format_count(amount)


def _part(instruction: Instruction, shape: Shape, trail: Trail) -> str:
    """Baselines store these, so their recipe must stay as it is."""
    return _hash_of_words(instruction.opcode, shape.plain.text, trail.phase or "", *trail.scope)


def _hashes_of_line(operations: set[tuple[str, int, int]]) -> str:
    """Widths and sizes tell two matmuls apart. Baselines store these too."""
    traits = set()
    for words, width, size in operations:
        name = without_numbers(words)
        traits |= {(name, "", 0), (name, "width", width), (name, "size", size)}
    # The lowest are a fair sample, and like lines have much the same one.
    return " ".join(sorted({_hash(trait)[:5] for trait in traits})[:_HASHES_OF_A_LINE])


@lru_cache(maxsize=4096)
def _hash_of_words(*words: str) -> str:
    return _hash(words)


def _hash(value: object) -> str:
    return f"{zlib.crc32(ascii(value).encode()):08x}"
