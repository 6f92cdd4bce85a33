"""From the files of a session, one for each host, to the programs that ran."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from hlo_opt.diagnostics import HloError, Source
from hlo_opt.profiles.matching import outline_of_program
from hlo_opt.profiles.programs import Program, programs_on
from hlo_opt.profiles.trace import read_trace
from hlo_opt.profiles.xplane import read_xplane


def read_programs(name: str, files: Iterable[tuple[str, bytes]]) -> list[Program]:
    """At least one, the longest first. `name` is that of the whole."""
    hosts = (_programs_in(file, data) for file, data in files)
    programs = next(hosts, [])
    for others in hosts:
        _merge(programs, others)
    if not programs:
        raise HloError(
            "no XLA program ran in this profile. Call the jitted function inside"
            " jax.profiler.trace, and wait there for its result with block_until_ready",
            source=Source(name, ""),
        )
    for program in programs:
        program.file = name
    return sorted(programs, key=lambda program: (-program.seconds, program.label))


def _programs_in(file: str, data: bytes) -> list[Program]:
    is_trace = re.match(rb"(\xef\xbb\xbf)?\s*(\{\s*\"|\[\s*\{)", data) is not None
    try:
        programs = programs_on(read_trace(data) if is_trace else read_xplane(data), file)
    except HloError as error:
        raise HloError(error.message, source=Source(file, "")) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        problem = "this profile is damaged: an event lacks a field, or has an impossible value"
        raise HloError(problem, source=Source(file, "")) from None
    for program in programs:
        program.is_from_trace = is_trace
    return programs


def _merge(programs: list[Program], others: list[Program]) -> None:
    """Add another host's. Each host numbers its own programs, so their modules must tell."""
    by_module = dict(zip(_identities(programs), programs, strict=True))
    by_label = {program.label: program for program in programs}
    for identity, other in zip(_identities(others), others, strict=True):
        same = by_module.get(identity)
        if (namesake := by_label.get(other.label)) and not (namesake.hlo and other.hlo):
            same = namesake
        if same is None:
            programs.append(other)
            continue
        same.hlo = same.hlo or other.hlo
        same.events |= other.events
        same.strays |= other.strays
        same.warnings = list(dict.fromkeys([*same.warnings, *other.warnings]))


def _identities(programs: list[Program]) -> list[Hashable]:
    """Two compiles of one module stay apart, by their order."""
    identities: dict[int, Hashable] = {}
    seen: Counter[Hashable] = Counter()
    for place, program in sorted(enumerate(programs), key=lambda pair: pair[1].id or 0):
        key = program.platform, program.name, outline_of_program(program) or program.id
        identities[place] = key, seen[key]
        seen[key] += 1
    return [identities[place] for place in range(len(programs))]
