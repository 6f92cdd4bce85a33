"""Plans each computation, and runs its instructions by their rules, with its own stack of calls.

The order comes from the graph alone, so neither text nor a schedule can affect a result.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import GeneratorType
from typing import NamedTuple

import numpy as np

from hlo_opt.interpreter.arrays import TOKEN, Call, Rule, Steps, Value, dtype_of, flatten, unflatten
from hlo_opt.interpreter.rules import RULES, control_flow, randomness
from hlo_opt.interpreter.rules.conversions import convert
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import callees_first
from hlo_opt.ir.opcodes import ELEMENTWISE_OPCODES
from hlo_opt.ir.shapes import Ints, Shape
from hlo_opt.ir.traversal import post_order
from hlo_opt.memory.sizes import leaf_bytes

# Between scalars, these do nothing.
_RESHAPES = frozenset({"bitcast", "broadcast", "reshape", "transpose"})
_STRUCTURE = frozenset({"call", "constant", "fusion", "get-tuple-element", "parameter", "tuple"})
_VECTORIZED = ELEMENTWISE_OPCODES | _RESHAPES | _STRUCTURE
_SHARING = frozenset({"get-tuple-element", "opt-barrier", "parameter", "tuple"})
# What numpy and the rules raise for operands that do not fit, if shapes were not verified.
_MISFITS = ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError


class Plan(NamedTuple):
    steps: list[tuple[Instruction, list[Instruction]]]  # each with the values that die after it
    is_vectorized: bool  # written for scalars, it gives the same on whole arrays
    peak_bytes: int  # an estimate, without its parameters
    largest: Instruction


def _make_plan(computation: Computation, callees: Mapping[Computation, Plan]) -> Plan:
    order = post_order([computation.root], lambda op: op.operands)
    last_readers = {operand: op for op in order for operand in op.operands}
    dying: dict[Instruction, list[Instruction]] = {op: [] for op in order}
    for operand, reader in last_readers.items():
        dying[reader].append(operand)
    sizes = {op: 0 if op.opcode in _SHARING else array_bytes(op) for op in order}
    live = peak = 0
    for op in order:
        for callee in op.callees:
            peak = max(peak, live + callees[callee].peak_bytes)
        live += sizes[op]
        peak = max(peak, live)
        live -= sum(map(sizes.__getitem__, dying[op]))
    is_vectorized = all(
        _is_vectorized(op) and all(callees[c].is_vectorized for c in op.callees) for op in order
    )
    return Plan(list(dying.items()), is_vectorized, peak, max(order, key=sizes.__getitem__))


def array_bytes(op: Instruction) -> int:
    return leaf_bytes(op.shape.plain)


def _is_vectorized(op: Instruction) -> bool:
    if op.opcode == "bitcast" and op.shape.plain is not op.operands[0].shape.plain:
        return False
    return op.opcode in _VECTORIZED and not any(shape.rank for shape in op.shape.leaves())


def plans_for(computations: Iterable[Computation]) -> dict[Computation, Plan]:
    plans: dict[Computation, Plan] = {}
    for computation in callees_first(computations):
        plans[computation] = _make_plan(computation, plans)
    return plans


class Machine:
    def __init__(
        self,
        plans: Mapping[Computation, Plan],
        entropy: randomness.Entropy = np.random.default_rng,
        max_iterations: int = control_flow.MAX_ITERATIONS,
    ) -> None:
        self._plans = plans
        self._rules: dict[str, Rule] = {
            **RULES,
            "rng": partial(randomness.draw, entropy=entropy),
            "rng-get-and-update-state": partial(randomness.draw_state, entropy=entropy),
            "while": partial(control_flow.loop, max_iterations=max_iterations),
        }

    def call(self, computation: Computation, arguments: Sequence[Value]) -> Value:
        return self._finish(self._run(computation, arguments))

    def apply(self, op: Instruction, operands: Sequence[Value]) -> Value:
        return self._finish(self.execute(op, operands))

    def execute(self, op: Instruction, operands: Sequence[Value]) -> Steps:
        """Each step but those of reducers and their like. A subclass may watch or change them."""
        return self._step(op, operands)

    def _finish(self, first: Steps) -> Value:
        stack, value = [first], None
        with np.errstate(all="ignore"):
            while stack:
                try:
                    computation, arguments, per_element = stack[-1].send(value)
                except StopIteration as finished:
                    stack.pop()
                    value = finished.value
                else:
                    run = self._run_per_element if per_element else self._run
                    stack.append(run(computation, arguments))
                    value = None
        return value

    def _step(self, op: Instruction, operands: Sequence[Value], vectorized: bool = False) -> Steps:
        try:
            if vectorized and op.opcode in _RESHAPES:
                return operands[0]
            if vectorized and op.callees:
                return (yield Call(op.callees[0], operands, per_element=True))
            if op.opcode == "parameter":
                value = operands[op.attributes["number"]]
            else:
                value = self._rules[op.opcode](op, *operands)
            if isinstance(value, GeneratorType):
                value = yield from value
            return _conformed(value, op.shape, vectorized)
        except MemoryError:
            raise op.error(f"ran out of memory in {op.opcode} '{op.name}'") from None
        except _MISFITS as error:
            raise op.error(f"cannot run {op.opcode} '{op.name}': {error}") from None

    def _run(
        self,
        computation: Computation,
        arguments: Sequence[Value],
        on_elements: bool = False,
        vectorized: bool = False,
    ) -> Steps:
        values: dict[Instruction, Value] = {}
        for op, dying in self._plans[computation].steps:
            inputs = arguments if op.opcode == "parameter" else [values[o] for o in op.operands]
            if on_elements:
                values[op] = yield from self._step(op, inputs, vectorized)
            else:
                values[op] = yield from self.execute(op, inputs)
            for operand in dying:
                del values[operand]
        return values[computation.root]

    def _run_per_element(self, computation: Computation, arguments: Sequence[Value]) -> Steps:
        shape = computation.root.shape
        sizes = np.broadcast_shapes(*[array.shape for array in flatten(tuple(arguments))])
        if self._plans[computation].is_vectorized:
            return _spread((yield from self._run(computation, arguments, True, True)), sizes)
        results = [np.empty(sizes, dtype_of(leaf.element_type)) for leaf in shape.leaves()]
        for index in np.ndindex(sizes):
            value = yield from self._run(computation, [a[(*index, ...)] for a in arguments], True)
            for result, element in zip(results, flatten(value), strict=False):
                result[index] = element
        return unflatten(shape, iter(results))


def _spread(value: Value, sizes: Ints) -> Value:
    if isinstance(value, tuple):
        return tuple([_spread(element, sizes) for element in value])
    return value if value.shape == sizes else np.broadcast_to(value, sizes)


def _conformed(value: Value, shape: Shape, vectorized: bool) -> Value:
    """Rounded to the instruction's own types, and checked against its dimensions."""
    if shape.is_tuple:
        pairs = zip(value, shape.elements, strict=True)
        return tuple([_conformed(element, part, vectorized) for element, part in pairs])
    if not shape.is_array:
        return TOKEN
    array = np.asarray(value)
    if array.shape != shape.dimensions and not vectorized:
        raise ValueError(f"it gives dimensions {list(array.shape)}, not {shape.plain}")
    return convert(array, dtype_of(shape.element_type))
