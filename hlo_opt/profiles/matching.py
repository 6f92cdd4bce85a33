"""Which program of a profile a module is, and which of its instructions an event names."""

from collections.abc import Sequence
from dataclasses import replace

from hlo_opt.diagnostics import HloError, Source, printable, warn
from hlo_opt.ir.graph import Computation, Instruction
from hlo_opt.ir.module import Module
from hlo_opt.ir.opcodes import CONTROL_FLOW_OPCODES
from hlo_opt.ir.stage import COMPILED
from hlo_opt.ir.traversal import post_order
from hlo_opt.profiles.programs import Kernel, Program
from hlo_opt.proto.modules import find_container, read_binary
from hlo_opt.proto.shapes import read_shape

_MOST_LISTED = 10

# The names and shapes in an entry computation. They tell compiles of one function apart.
Outline = frozenset[tuple[str, str]]


class NotProfiled(HloError):
    """The module did not run in the profile."""


def module_of(program: Program) -> Module:
    """The module that the profile holds for it."""
    module = read_binary(program.file, program.hlo or b"")
    _attach(module, program)
    return module


def attach_profile(module: Module, programs: Sequence[Program]) -> None:
    """For a module that is given apart."""
    place = Source(programs[0].file, "")
    named = [program for program in programs if program.name == module.name]
    if not named:
        names = list(dict.fromkeys(printable(program.name) for program in programs))
        listed = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
        problem = f"'{module.name}' did not run in this profile, which has {listed}"
        raise NotProfiled(problem, source=place)
    outline, steps = _outline(module), set(steps_by_name(module))
    fitting = [program for program in named if _fits(program, module, outline, steps)]
    if not fitting:
        advice = "give the HLO after optimizations that ran, or the xplane alone as the input"
        which = "another compile" if module.is_compiled else "a compiled form"
        raise NotProfiled(f"this profile is of {which} of '{module.name}'; {advice}", source=place)
    if len(fitting) > 1:
        others = ", ".join(program.label for program in fitting[1:])
        warn(f"the times are those of {fitting[0].label}, but {others} fit too", source=place)
    _attach(module, _with_names_of(module, fitting[0]))


def _attach(module: Module, program: Program) -> None:
    module.stage, module.platform = COMPILED, program.platform
    module.record_profile(program)


def _fits(program: Program, module: Module, outline: Outline, names: set[str]) -> bool:
    if module.platform not in (None, program.platform):
        return False
    if theirs := outline_of_program(program):
        return theirs == outline
    # Only the names can tell. A few may be missing: text hides those in an asynchronous wrapper.
    ran = {name for name in _instructions_named(program) if not is_command_buffer(name)}
    return 2 * len(ran & names) > len(ran) if ran else module.is_compiled


def _instructions_named(program: Program) -> set[str]:
    kernels = (kernel for each in program.events.values() for kernel in each)
    return {kernel.instruction for kernel in kernels if kernel.instruction}


def _with_names_of(module: Module, program: Program) -> Program:
    """Text does not name what an asynchronous start wraps, but events may, as the proto does."""
    missing = _instructions_named(program) - steps_by_name(module).keys()
    container = find_container(program.hlo) if missing and program.hlo else None
    if container is None:
        return program
    computations = {each.id: each for each in container.hlo_module.computations}
    starts = {
        inner.name: start.name
        for computation in computations.values()
        for start in computation.instructions
        if start.opcode == "async-start"
        for callee in filter(None, map(computations.get, start.called_computation_ids))
        for inner in callee.instructions
        if inner.name in missing
    }

    def renamed(kernel: Kernel) -> Kernel:
        name = kernel.instruction
        return Kernel(starts[name], f"{name} {kernel.name}") if name in starts else kernel

    events = {
        device: {renamed(kernel): rows for kernel, rows in kernels.items()}
        for device, kernels in program.events.items()
    }
    return replace(program, events=events)


def _outline(module: Module) -> Outline:
    return frozenset((i.name, i.shape.plain.text) for i in module.entry)


def outline_of_program(program: Program) -> Outline | None:
    container = find_container(program.hlo) if program.hlo else None
    if container is None:
        return None
    proto = container.hlo_module
    entries = [each for each in proto.computations if each.id == proto.entry_computation_id]
    instructions = [instruction for entry in entries for instruction in entry.instructions]
    try:
        return frozenset((i.name, read_shape(i.shape).plain.text) for i in instructions)
    except HloError:
        return None  # a newer release's type must not keep its events from a module's text


def is_command_buffer(name: str) -> bool:
    return name.startswith("command_buffer")


def running_computations(module: Module) -> list[Computation]:
    """Those whose instructions run as steps, callers first."""

    def called(computation: Computation) -> list[Computation]:
        sites = [site for site in computation.call_sites if site.opcode in CONTROL_FLOW_OPCODES]
        return [callee for site in sites for callee in site.callees]

    return post_order([module.entry], called)[::-1]


def steps_by_name(module: Module) -> dict[str, Instruction]:
    """For each name that an event may give, the instruction that runs: itself, or its fusion."""
    steps = {step.name: step for c in running_computations(module) for step in c}
    pending = [(step, step) for step in steps.values() if step.opcode == "fusion"]
    for fusion, step in pending:
        for inner in fusion.callees[0]:
            steps.setdefault(inner.name, step)
            if inner.opcode == "fusion":
                pending.append((inner, step))
    return steps
