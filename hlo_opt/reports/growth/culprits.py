"""The instructions that are to blame for a row, in words."""

from collections.abc import Mapping, Sequence

from hlo_opt.analysis.provenance import Provenance
from hlo_opt.ir.graph import Instruction
from hlo_opt.reports.growth.layers import folded, without_numbers
from hlo_opt.reports.memory.origins import IDLE_LABEL
from hlo_opt.reports.summary import Contribution

_MOST_PLACES = 4
_WIDTH = 60  # of a shape or a scope


def culprits(shares: Sequence[Contribution], changes: Mapping[str, int]) -> list[Contribution]:
    """Of a row's shares, those whose part grew, the most grown first; or else the largest."""
    grown = [share for share in shares if changes.get(share.part, 0) > 0]
    return sorted(grown or shares, key=lambda s: (-changes.get(s.part, 0), -s.amount))


def described(
    shares: Sequence[Contribution], provenance: Provenance, shown: str | None = None
) -> str:
    """The first one, with the layers and the lines of the others, but for the key `shown`."""
    first = shares[0]
    if first.kind_label == IDLE_LABEL:
        return "idle: gaps between arrays, and outputs not yet written"
    instruction = first.instruction
    words = [instruction.opcode, _shortened(first.shape.plain.text)]
    if shown != "scope" and (scope := first.trail.label("scope")):
        scopes = {share.trail.label("scope") or "" for share in shares}
        repeats = [other for other in scopes if without_numbers(other) == without_numbers(scope)]
        words.append(f"in {_shortened(folded(repeats))}")
    if first.trail.phase:
        words.append(f"({first.trail.phase})")
    # An argument has a name in the user's program, and seldom a line.
    arguments = [s.instruction for s in shares if s.instruction.opcode == "parameter"]
    if instruction.opcode == "parameter" and provenance.argument_name(instruction):
        words.append(f"named {_listed(list(map(provenance.argument_name, arguments)))}")
    elif sources := _listed([share.trail.source for share in shares]):
        words += [f"at {sources}"] * (shown != "source")
    elif instruction.opcode != "parameter" and (near := _source_nearby(instruction, provenance)):
        words.append(f"near {near}")
    count = len({share.instruction for share in shares})
    others = f" and {count - 1:,} more" if count > 1 else ""
    return f"{' '.join(words)}: %{instruction.name}{others}"


def _listed(places: Sequence[str | None]) -> str:
    known = list(dict.fromkeys(filter(None, places)))
    return ", ".join(known[:_MOST_PLACES]) + ", ..." * (len(known) > _MOST_PLACES)


def _shortened(text: str) -> str:
    return text if len(text) <= _WIDTH else f"{text[: _WIDTH // 3]}...{text[-_WIDTH * 2 // 3 :]}"


def _source_nearby(instruction: Instruction, provenance: Provenance) -> str | None:
    """XLA drops the metadata of some instructions that it rewrites."""
    neighbours = [*instruction.users, *instruction.operands]
    return next(filter(None, map(provenance.source, neighbours)), None)
