"""Holds a module's header against its entry: the signature, the aliases and the donors."""

from collections.abc import Iterator

from hlo_opt.diagnostics import TRUNCATED, HloError, counted
from hlo_opt.ir.module import Module
from hlo_opt.ir.shapes import Ints, ProgramShape, commas, compatible


def header_errors(module: Module, just_read: bool) -> Iterator[HloError]:
    header, entry = module.attributes, module.entry
    actual = entry.program_shape
    declared = header["entry_computation_layout"] or actual
    if problem := _parameter_mismatch(declared, actual) or _result_mismatch(declared, actual):
        # Text that is cut off between two computations still parses.
        text = module.source.text if module.source else ""
        doubt = TRUNCATED if just_read and text and "ENTRY" not in text else ""
        yield HloError(f"the entry '{entry.name}' {problem}{doubt}", entry.offset)
        return
    for problem in _sharing_problems(module, actual):
        yield HloError(problem, _header_offset(module, problem.partition(":")[0]))


def _parameter_mismatch(declared: ProgramShape, actual: ProgramShape) -> str:
    if len(declared.parameters) != len(actual.parameters):
        taken = counted(len(actual.parameters), "parameter")
        return f"takes {taken}, but entry_computation_layout lists {len(declared.parameters)}"
    for number, (said, real) in enumerate(zip(declared.parameters, actual.parameters, strict=True)):
        if not compatible(said, real):
            return (
                f"takes {real.plain} as parameter {number},"
                f" but entry_computation_layout says {said.plain}"
            )
    return ""


def _result_mismatch(declared: ProgramShape, actual: ProgramShape) -> str:
    if compatible(declared.result, actual.result):
        return ""
    said = declared.result.plain
    return f"returns {actual.result.plain}, but entry_computation_layout says {said}"


def _sharing_problems(module: Module, entry: ProgramShape) -> Iterator[str]:
    """Each begins with the header's key."""
    given_away: set[tuple[int, Ints]] = set()

    def give_away(number: int, index: Ints) -> None:
        if not 0 <= number < len(entry.parameters):
            raise HloError(f"the entry has no parameter {number}")
        if (number, index) in given_away:
            raise HloError(f"{{{commas(index)}}} of parameter {number} is given away twice")
        given_away.add((number, index))
        entry.parameters[number].at(index)

    for output_index, number, index, _ in module.attributes["input_output_alias"]:
        try:
            give_away(number, index)
            entry.result.at(output_index)  # its size may differ: only a back end knows the padding
        except HloError as error:
            yield f"input_output_alias: {error.message}"
    for number, index in module.attributes["buffer_donor"]:
        try:
            give_away(number, index)
        except HloError as error:
            yield f"buffer_donor: {error.message}"


def _header_offset(module: Module, key: str) -> int | None:
    offset = module.source.text.find(f"{key}=") if module.source else -1
    return offset if offset >= 0 and module.entry.offset is not None else module.entry.offset
