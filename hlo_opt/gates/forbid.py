"""`--forbid`: reading a rule, and finding the instructions that break it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from hlo_opt.analysis.provenance import Trail
from hlo_opt.cost.collectives import COLLECTIVES
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.diagnostics import HloError, counted, did_you_mean, printable, warn
from hlo_opt.gates.operations import MATMULS, Operation, operation_of
from hlo_opt.ir.asynchronous import ASYNC_OPCODES, next_steps
from hlo_opt.ir.element_types import COMPLEX_PARTS, ELEMENT_TYPES
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES, OPCODES, SAME_STORAGE_OPCODES
from hlo_opt.ir.shapes import UNBOUNDED, Shape
from hlo_opt.reports.cost.groups import visits
from hlo_opt.reports.growth.culprits import described
from hlo_opt.reports.summary import Contribution
from hlo_opt.units import parse_bytes

_KEYS = "opcode", "dtype", "target", "scope"
_TERMS = "opcode=, dtype=, target=, scope= and bytes>SIZE"
_NUMPY_NAMES = {row.dtype: name for name, row in ELEMENT_TYPES.items() if row.dtype}
# They only pass on what others compute, so a rule has to name them to match them.
_PASSING_ON = SAME_STORAGE_OPCODES | CONTROL_FLOW_OPCODES | {*ASYNC_OPCODES}
_SPLIT = "c128", "f64", "s64", "u64"  # a TPU has no such arithmetic

_KERNEL = "a kernel may hold a matmul; give its matmul_flops with --assume"
_NARROWED = "a TPU's compiler narrows the operands of a wider matmul; use lowered HLO"
_UNBOUNDED = "an array has no bound; give it one"
_UNNAMED = "the metadata that would give a scope is missing; use lowered HLO with debug_info=True"


class Rule(NamedTuple):
    """A term that is not given is empty. One that is holds if any of its values fits."""

    text: str
    opcode: frozenset[str] = frozenset()
    dtype: frozenset[str] = frozenset()
    target: tuple[str, ...] = ()  # patterns, as are those of `scope`
    scope: tuple[str, ...] = ()
    above_bytes: int | None = None

    def is_only(self, key: str) -> bool:
        return self == Rule(self.text, **{key: getattr(self, key)})


def parse_rule(text: str) -> Rule:
    terms: dict[str, str] = {}
    # A blank ends a term only before the next one, so `bytes > 1 GiB` is one term.
    for term in re.split(r"\s+(?=\w+\s*[=<>!])", text.strip()):
        found = re.fullmatch(r"(?s)(\w+)\s*([=<>!]+)\s*(\S.*)", term)
        if not found or found[1] not in (*_KEYS, "bytes"):
            near = did_you_mean(found[1], [*_KEYS, "bytes"]) if found else ""
            raise HloError(f"'{term}' is not a term{near or f'; the terms are {_TERMS}'}")
        key, sign, value = found.groups()
        if sign != (">" if key == "bytes" else "=") or re.search("[=<>]", value.split("<")[0]):
            raise HloError(f"'{term}' is not a term; the terms are {_TERMS}, with blanks between")
        if key in terms:
            raise HloError(f"'{text}' has {key} twice; for either of two values, write {key}=A,B")
        terms[key] = value
    size = parse_bytes(terms["bytes"]) if "bytes" in terms else None
    if size is None and "bytes" in terms:
        raise HloError(f"'{terms['bytes']}' is not a size, such as 8e10, 80GB or 80GiB")
    opcode, dtype, target, scope = (_values(key, terms.get(key)) for key in _KEYS)
    dtypes = _named("dtype", [_NUMPY_NAMES.get(name, name) for name in dtype], ELEMENT_TYPES)
    return Rule(text.strip(), _named("opcode", opcode, OPCODES), dtypes, target, scope, size)


def _values(key: str, text: str | None) -> tuple[str, ...]:
    """A value that could match nothing would turn the gate off in silence."""
    values = [value.strip().strip("\"'") for value in text.split(",")] if text else []
    values = [value.strip("/") for value in values] if key == "scope" else values
    if not all(values) or (key != "scope" and any(re.search(r"[\s|]", v) for v in values)):
        raise HloError(f"'{key}={text}' needs a name, or several with commas between")
    return tuple(values)


def _named(key: str, patterns: Iterable[str], names: Collection[str]) -> frozenset[str]:
    found: set[str] = set()
    for pattern in patterns:
        if not (fitting := [name for name in names if fnmatchcase(name, pattern)]):
            near = did_you_mean(pattern, names)
            if key == "opcode" and pattern in ("matmul", "gemm", "dot_general"):
                near = "; did you mean 'dot'?"
            raise HloError(f"unknown {key} '{pattern}'{near}")
        found.update(fitting)
    return frozenset(found)


class _Site(NamedTuple):
    """An instruction, for one of the ways in which the program comes to it."""

    instruction: Instruction
    operation: Operation
    trail: Trail
    is_named: bool  # whether metadata says where it is from
    is_inner: bool  # in a fusion or a reducer, where its result takes no memory


class Forbidden:
    """Checks rules against all that can run: each branch, and the insides of fusions."""

    def __init__(self, analysis: CostAnalysis, top: int, allow_unknown: bool) -> None:
        self._analysis, self._top, self._allow_unknown = analysis, top, allow_unknown
        self._sites = list(_sites_of(analysis))
        self._has_names = any(s.is_named and s.instruction.operands for s in self._sites)

    def failures(self, rule: Rule) -> Iterator[list[str]]:
        """Each is a headline, and the lines under it."""
        verdicts = defaultdict(list)
        for site in self._sites:
            if verdict := self._verdict(rule, site):
                verdicts[verdict].append(site)
        if matching := verdicts.pop(True, None):
            count = len({site.instruction for site in matching})
            headline = f"{counted(count, 'instruction')} match{'es' * (count == 1)}"
            yield [f"'{rule.text}' is forbidden, and {headline}", *self._listed(matching)]
        elif not self._allow_unknown:
            start = f"'{rule.text}' cannot be ruled out, since"
            for reason, sites in verdicts.items():
                yield [f"{start} {reason}, or add --allow-unknown", *self._listed(sites)]
            if self._analysis.partitioning.is_pending and not rule.opcode.isdisjoint(COLLECTIVES):
                reason = "the partitioner has yet to add its collectives"
                yield [f"{start} {reason}; use compiled HLO, or add --allow-unknown"]
            elif not verdicts:
                self._warn_of_limits(rule)

    def _verdict(self, rule: Rule, site: _Site) -> bool | str:
        """Whether it matches, or else why that cannot be told."""
        if not self._is_asked_for(rule, site):
            could_hold = site.operation.is_kernel and not rule.target
            is_unseen = could_hold and not rule.opcode.isdisjoint(MATMULS)
            return is_unseen and bool(self._in_scope(rule, site)) and _KERNEL
        answers = [_is_larger(rule, site), self._has_type(rule, site), self._in_scope(rule, site)]
        return all(answers) and next((one for one in answers if isinstance(one, str)), True)

    def _is_asked_for(self, rule: Rule, site: _Site) -> bool:
        operation, instruction = site.operation, site.instruction
        if rule.target and not any(_fits(target, rule.target) for target in operation.targets):
            return False
        if rule.opcode:
            return not rule.opcode.isdisjoint(operation.opcodes)
        if instruction.opcode == "parameter":
            return instruction.parent is self._analysis.module.entry
        if rule.above_bytes is None:
            return instruction.opcode != "fusion" and instruction.opcode not in _PASSING_ON
        return not site.is_inner and instruction.opcode not in _PASSING_ON

    def _has_type(self, rule: Rule, site: _Site) -> bool | str:
        if not rule.dtype:
            return True
        instruction, module = site.instruction, self._analysis.module
        in_result = bool(_of_type(rule, instruction.shape))
        if not _is_about_factors(rule, site):
            return in_result or any(_of_type(rule, each.shape) for each in instruction.operands)
        # A bf16 matmul that accumulates in f32 is no f32 matmul.
        if any(_of_type(rule, factor.shape) for factor in site.operation.factors):
            return True
        could_be_narrowed = module.is_compiled and module.platform == "tpu" and "f32" in rule.dtype
        return could_be_narrowed and instruction.shape.element_type == "f32" and _NARROWED

    def _in_scope(self, rule: Rule, site: _Site) -> bool | str:
        if not rule.scope or _is_within(site.trail.scope, rule.scope):
            return True
        # A framework names all that it computes, and a compiler drops some of those names.
        could_be_dropped = self._analysis.module.is_compiled and not rule.is_only("scope")
        is_in_doubt = could_be_dropped or not self._has_names
        return is_in_doubt and not site.is_named and _UNNAMED

    def _warn_of_limits(self, rule: Rule) -> None:
        """For a rule that holds, but may not mean what its author thinks."""
        module = self._analysis.module
        kernels = [site.instruction for site in self._sites if site.operation.is_kernel]
        scoped = (_is_within(site.trail.scope, rule.scope) for site in self._sites)
        problems = []
        if rule.scope and not rule.is_only("scope") and not any(scoped):
            problems.append("has a scope that nothing is in; see --emit=cost --group-by=scope")
        if kernels and rule.is_only("dtype"):
            problems.append(f"sees no types inside kernels, such as %{kernels[0].name}")
        if module.is_compiled and module.platform == "tpu" and not rule.dtype.isdisjoint(_SPLIT):
            problems.append(
                "misses what a TPU's compiler splits into 32-bit halves; use lowered HLO"
            )
        for problem in problems:
            warn(printable(f"'{rule.text}' {problem}"), source=module.source)

    def _listed(self, sites: Sequence[_Site]) -> Iterator[str]:
        """By source line, in order, since the first is often the cause of the rest."""
        groups: defaultdict[object, list[_Site]] = defaultdict(list)
        for site in sites:
            groups[site.trail.source or site.instruction.opcode].append(site)
        yield from (f"  {self._described(group)}" for group in list(groups.values())[: self._top])
        if rest := list(groups.values())[self._top :]:
            count = len({site.instruction for group in rest for site in group})
            yield f"  and {count:,} more (see --top)"

    def _described(self, sites: Sequence[_Site]) -> str:
        first, factors = sites[0].instruction, sites[0].operation.factors[:2]
        shares = [Contribution(s.instruction, s.instruction.shape, s.trail, 1, "") for s in sites]
        text = described(shares, self._analysis.provenance).removeprefix(first.opcode)
        name = first.attributes.get("custom_call_target") or first.opcode
        types = " by ".join(factor.shape.element_type for factor in factors)
        return f"{name} of {types} to{text}" if types else name + text


def _sites_of(analysis: CostAnalysis) -> Iterator[_Site]:
    provenance = analysis.provenance
    insides: dict[Computation, list[Computation]] = {}
    for computation, within, _ in visits(analysis, provenance, "scope"):
        for step in computation.instructions:
            trail, is_named = provenance.trail(step, within), bool(provenance.op_name(step))
            is_named = is_named or step.opcode in ("constant", "parameter")
            yield _Site(step, operation_of(step, analysis), trail, is_named, False)
            for callee in () if step.opcode in CONTROL_FLOW_OPCODES else step.callees:
                if callee not in insides:
                    insides[callee] = callees_first([callee])
                for inner in (i for body in insides[callee] for i in body.instructions):
                    has_name = step.opcode == "fusion" and bool(provenance.op_name(inner))
                    own = provenance.trail(inner, within) if has_name else trail
                    yield _Site(
                        inner, operation_of(inner, analysis), own, is_named or has_name, True
                    )


def _is_about_factors(rule: Rule, site: _Site) -> bool:
    return not (rule.opcode & site.operation.opcodes).isdisjoint(MATMULS)


def _of_type(rule: Rule, shape: Shape) -> list[Shape]:
    """Its arrays that fit `dtype`. A complex number is two floats."""
    return [
        leaf
        for leaf in shape.leaves()
        if leaf.element_type in rule.dtype or COMPLEX_PARTS.get(leaf.element_type) in rule.dtype
    ]


def _is_larger(rule: Rule, site: _Site) -> bool | str:
    if rule.above_bytes is None:
        return True
    last = site.instruction
    while steps := next_steps(last):  # a start's shape holds its operands too
        last = steps[0]
    is_by_type = rule.dtype and not _is_about_factors(rule, site)
    arrays = _of_type(rule, last.shape) if is_by_type else last.shape.leaves()
    sizes = [array.byte_size for array in arrays]
    # XLA combines small collectives into one, whose arrays travel together.
    is_combined = not site.operation.opcodes.isdisjoint(COLLECTIVES)
    if (sum(sizes) if is_combined else max(sizes, default=0)) > rule.above_bytes:
        return True
    return any(UNBOUNDED in array.dimensions for array in arrays) and _UNBOUNDED


@lru_cache(maxsize=4096)
def _is_within(scope: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    path = f"/{'/'.join(scope)}/"
    return bool(scope) and _fits(path, [f"*/{pattern}/*" for pattern in patterns])


def _fits(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
