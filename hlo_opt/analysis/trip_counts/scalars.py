"""Follows scalars through tuples, copies, calls, fusions and loops. Each computation once."""

from hlo_opt.analysis.trip_counts import terms
from hlo_opt.analysis.trip_counts.terms import Input, Term, bind, part_of
from hlo_opt.ir.custom_calls import SAME_VALUE, custom_call_row
from hlo_opt.ir.element_types import kind_of
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.shapes import Ints, Shape

_SAME_VALUE = frozenset(
    {
        *("add-dependency", "bitcast", "broadcast", "copy", "domain"),
        *("async-update", "opt-barrier", "reshape", "slice", "transpose"),
    }
)
LOOP_STATE = (0,)  # the path of a loop's only parameter


class Scalars:
    def __init__(self) -> None:
        self._terms: dict[Instruction, Term] = {}
        self._done: set[Computation] = set()

    def term(self, instruction: Instruction) -> Term:
        """Its value, in terms of its computation's parameters."""
        if instruction.parent not in self._done:
            for computation in callees_first([instruction.parent], skip=self._done):
                for each in computation.instructions:
                    self._terms[each] = _fitted(self._work_out(each), each.shape)
                self._done.add(computation)
        return self._terms[instruction]

    def _work_out(self, instruction: Instruction) -> Term:
        opcode, attributes, shape = instruction.opcode, instruction.attributes, instruction.shape
        if opcode == "parameter":
            return Input((attributes["number"],))
        if opcode == "constant":
            return terms.literal_value(attributes["literal"])
        operands = tuple([self._terms[operand] for operand in instruction.operands])
        if opcode == "tuple":
            return operands
        if opcode == "get-tuple-element":
            return part_of(operands[0], (attributes["index"],))
        if opcode in terms.FUNCTIONS or opcode == "compare":
            if attributes.get("order") and _is_float(instruction):
                return None  # a total order tells -0 from +0
            name = attributes["direction"] if opcode == "compare" else opcode
            return terms.apply(name, shape.element_type, operands)
        if opcode in _SAME_VALUE:
            return operands[0] if _keeps_bits(instruction) else None
        if opcode == "copy-start":
            return operands * 2
        if opcode in ("copy-done", "async-done"):
            return part_of(operands[0], (1,))
        if SAME_VALUE in custom_call_row(instruction).traits:
            return operands[0] if len(operands) == 1 else operands
        results = [self._terms[callee.root] for callee in instruction.callees]
        if opcode in ("call", "fusion"):
            return bind(results[0], operands)
        if opcode == "async-start":
            return operands, bind(results[0], operands)
        if opcode == "while":
            return unchanged(operands[0], results[0], LOOP_STATE)
        if opcode == "conditional":
            branches = zip(results, operands[1:], strict=False)
            return _in_common([bind(result, (operand,)) for result, operand in branches])
        if opcode == "reduce" and len(operands) == 2 and _is_any_or_all(instruction):
            return terms.apply(instruction.callees[0].root.opcode, "pred", operands)
        return None


def _fitted(term: Term, shape: Shape) -> Term:
    """Keeps tuples as shallow as the shape, so that recursion is safe even on unverified ones."""
    if not isinstance(term, tuple):
        return term
    return tuple(map(_fitted, term, shape.elements)) if shape.is_tuple else None


def unchanged(initial: Term, updated: Term, path: Ints) -> Term:
    """The parts of a loop's initial state that its body, with the result `updated`, keeps."""
    if isinstance(updated, tuple):
        return tuple(
            [unchanged(part_of(initial, (n,)), t, (*path, n)) for n, t in enumerate(updated)]
        )
    is_kept = updated == Input(path) or (terms.is_number(updated) and updated == initial)
    return initial if is_kept else None


def _in_common(results: list[Term]) -> Term:
    for result in results:
        if isinstance(result, tuple):
            places = range(len(result))
            return tuple([_in_common([part_of(r, (n,)) for r in results]) for n in places])
    return results[0] if len(set(results)) == 1 else None


def _is_float(compare: Instruction) -> bool:
    return kind_of(compare.operands[0].shape.element_type) == "float"


def _keeps_bits(instruction: Instruction) -> bool:
    old, new = instruction.operands[0].shape, instruction.shape
    return instruction.opcode != "bitcast" or old.element_type == new.element_type


def _is_any_or_all(reduce: Instruction) -> bool:
    """As the condition of a loop under `vmap` has."""
    root = reduce.callees[0].root
    return (
        root.opcode in ("and", "or")
        and root.shape.element_type == "pred"
        and set(root.operands) == set(reduce.callees[0].parameters)
        and reduce.operands[0].shape.element_count > 0
    )
