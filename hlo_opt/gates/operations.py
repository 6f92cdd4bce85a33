"""What an instruction stands for in the user's program, whatever a compiler has made of it."""

import re
from typing import NamedTuple

from hlo_opt.cost.factorizations import TARGETS
from hlo_opt.cost.model import CostAnalysis
from hlo_opt.cost.opcode_counts import counted_as
from hlo_opt.ir.custom_calls import custom_call_row
from hlo_opt.ir.graph import Instruction

DOT, CONVOLUTION = "dot", "convolution"
MATMULS = DOT, CONVOLUTION, "ragged-dot", "scaled-dot"
# Each platform and each release of JAX has its own name for a call of Python.
CALLBACKS = frozenset(
    f"xla_{form}python_{platform}_callback"
    for form in ("", "ffi_", "ffi_partitioned_", "buffer_")
    for platform in ("cpu", "gpu")
)

_DOT_KINDS = "cublas matmul", "onednn matmul", "symmetric product"
_ATTENTION_KINDS = "cudnn attention", "transformer engine attention"
# By the kinds of `ir/custom_calls.py`.
_LIBRARY_OPCODES = {
    **dict.fromkeys((*_DOT_KINDS, *_ATTENTION_KINDS), (DOT,)),
    **dict.fromkeys(("cudnn convolution", "onednn convolution"), (CONVOLUTION,)),
    "grouped matmul": (DOT, "ragged-dot"),
    "scaled matmul": (DOT, "scaled-dot"),
    "cub sort": ("sort",),
    "top k": ("topk",),
}
_HALVES = "bf16", "f16"
_TRANSFERS = "send", "recv"
_ONLY_RESTATE = "bitcast", "convert", "copy", "reshape", "transpose"


class Operation(NamedTuple):
    opcodes: frozenset[str]
    targets: frozenset[str]
    factors: tuple[Instruction, ...] = ()  # what a matmul multiplies
    is_kernel: bool = False  # its code is not HLO, and could do anything


def operation_of(instruction: Instruction, analysis: CostAnalysis) -> Operation:
    opcode, targets, is_kernel = instruction.opcode, set(), False
    opcodes, factors = {opcode, counted_as(instruction) or opcode}, instruction.operands[:2]
    if opcode == "custom-call":
        target, kind = (
            instruction.attributes["custom_call_target"],
            custom_call_row(instruction).kind,
        )
        targets = {target, *(CALLBACKS if target in CALLBACKS else ())}
        opcodes.update(_LIBRARY_OPCODES.get(kind, ()))
        if kind in ("other", "neuron kernel") and target not in CALLBACKS:
            assumed = analysis.assumptions.cost_of(instruction)
            is_kernel = assumed is None and not re.fullmatch(TARGETS, target)
            if assumed and assumed.matmul_flops:
                opcodes, factors = {opcode, DOT}, instruction.operands
    elif opcode in _TRANSFERS and _calls_the_host(instruction):
        opcodes, targets = {opcode, "custom-call"}, set(CALLBACKS)
    elif opcode in MATMULS:
        if opcode != CONVOLUTION or _was_a_dot(instruction, analysis):
            opcodes.add(DOT)
    elif opcode in ("multiply", "reduce") and (product := _product_of_dot(instruction, analysis)):
        opcodes = {opcode, DOT}
        factors = tuple([_before_widening(factor, analysis) for factor in product.operands])
    is_matmul = not opcodes.isdisjoint(MATMULS)
    if is_matmul and _names_a_convolution(instruction, analysis):
        opcodes.add(CONVOLUTION)
    return Operation(frozenset(opcodes), frozenset(targets), tuple(factors) * is_matmul, is_kernel)


def _calls_the_host(transfer: Instruction) -> bool:
    """That is a TPU's callback. Transfers between its slices go through the host too."""
    notes = dict(transfer.attributes["frontend_attributes"])
    handler = notes.get("_xla_host_transfer_handler_name", "")
    return transfer.attributes["is_host_transfer"] and "megascale" not in handler


def _was_a_dot(convolution: Instruction, analysis: CostAnalysis) -> bool:
    """A TPU's compiler makes each dot a convolution, with a window for the batch dimensions."""
    if _names_a_convolution(convolution, analysis):
        return False
    is_for_tpu = analysis.module.is_compiled and analysis.module.platform == "tpu"
    has_window = bool(convolution.attributes["window"])
    return is_for_tpu or not has_window or _names_a_dot(convolution, analysis)


def _product_of_dot(instruction: Instruction, analysis: CostAnalysis) -> Instruction | None:
    """A dot with a vector becomes a multiply and a reduce, either of which may keep its name."""
    if not (analysis.module.is_compiled and _names_a_dot(instruction, analysis)):
        return None
    if instruction.opcode == "reduce":
        instruction = _summed(instruction, analysis)
    # A partitioner gives the dot's name to the scalars that it indexes with.
    return instruction if instruction.opcode == "multiply" and instruction.shape.rank else None


def _summed(reduce: Instruction, analysis: CostAnalysis) -> Instruction:
    """A CPU adds up a long vector in several steps, each of which is a fusion of its own."""
    source = _across_fusions(reduce.operands[0], analysis)
    while source.opcode in (*_ONLY_RESTATE, "reduce-window"):
        if source.opcode == "convert" and source.metadata and not _names_a_dot(source, analysis):
            break  # the user's own, so the dot starts after it
        source = _across_fusions(source.operands[0], analysis)
    return source


def _before_widening(factor: Instruction, analysis: CostAnalysis) -> Instruction:
    """Compilers multiply bf16 elements as f32. Their converts, unlike the user's, have no name."""
    maker = _across_fusions(factor, analysis)
    source = maker.operands[0] if maker.opcode == "convert" and not maker.metadata else factor
    return source if source.shape.element_type in _HALVES else factor


def _across_fusions(instruction: Instruction, analysis: CostAnalysis) -> Instruction:
    """What computes its value, in whichever fusion that is."""
    while True:
        sites = analysis.provenance.callers.get(instruction.parent, [])
        given = sites[0].operands if [site.opcode for site in sites] == ["fusion"] else ()
        if instruction.opcode == "fusion":
            instruction = instruction.callees[0].root
        elif instruction.opcode == "parameter" and instruction.attributes["number"] < len(given):
            instruction = given[instruction.attributes["number"]]
        else:
            return instruction


def _names_a_dot(instruction: Instruction, analysis: CostAnalysis) -> bool:
    name = _primitive(instruction, analysis)
    return re.search(r"dot_general|MatMul|Einsum|aten__\w*(mm|matmul)\b", name) is not None


def _names_a_convolution(instruction: Instruction, analysis: CostAnalysis) -> bool:
    name = _primitive(instruction, analysis)
    return re.search(r"conv_general|Conv[23]D|convolution", name) is not None


def _primitive(instruction: Instruction, analysis: CostAnalysis) -> str:
    name = analysis.provenance.op_name(instruction) or ""
    return name.partition("[")[0].rpartition("/")[2]
