"""What the hook does to one compile: from a module's proto to the one that XLA goes on with."""

import math
import time
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from hlo_opt.analysis.legality import RECOMPUTED
from hlo_opt.api.protos import from_proto
from hlo_opt.cost.hardware import Device
from hlo_opt.diagnostics import HloError, warn
from hlo_opt.ir.module import Module
from hlo_opt.ir.shapes import tuple_shape
from hlo_opt.ir.stage import COMPILED
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.passes.framework.base import Bytes, Outcome, Pass, Share
from hlo_opt.passes.framework.pipeline import PassStatistics, run_passes
from hlo_opt.passes.rematerialize import Rematerialize
from hlo_opt.proto.messages import message_class, to_binary
from hlo_opt.proto.modules import module_proto
from hlo_opt.proto.numbering import LOCAL_BITS
from hlo_opt.proto.schedules import schedule_proto
from hlo_opt.proto.shapes import write_shape
from hlo_opt.rematerialization.donation import can_drop_donation, drop_donation, would_lose_donation
from hlo_opt.rematerialization.versions import remove_barriers
from hlo_opt.units import format_bytes

# A GPU's autotuner compiles single kernels, under their own names.
_JAX_NAMES = "jit", "pjit", "pmap"
_MARGIN_BYTES = 64  # XLA may order the tables of tuples in another way, and so pad them by more
_NO_DONATION = "JAX before 0.11 ignores donation in a compile that a hook has changed"

Changes = list[tuple[Pass, PassStatistics]]


class Compile(NamedTuple):
    """What the hook did to one module."""

    module: str
    platform: str
    peak_bytes_before: int
    peak_bytes: int
    extra_time: float  # as predicted; 0.05 is 5% more
    fits: bool | None  # None without a limit
    clones: int = 0
    memory_limit: int | None = None
    hook_seconds: float = 0.0  # what it added to the compile

    def __str__(self) -> str:
        line = f"{self.module} ({self.platform}): {format_bytes(self.peak_bytes_before)}"
        if self.peak_bytes != self.peak_bytes_before:
            line += f" -> {format_bytes(self.peak_bytes)}, predicted time {self.extra_time:+.1%}"
        if self.memory_limit is not None:
            line += f", {'fits' if self.fits else 'does not fit'} {format_bytes(self.memory_limit)}"
        return line

    def __repr__(self) -> str:
        return str(self)


class Settings(NamedTuple):
    """For one platform."""

    platform: str
    passes: Sequence[Pass]
    memory_limit: int | None
    slowdown: float | None
    device: Device | None
    jax_version: tuple[int, ...] | None = None

    @property
    def saves_memory(self) -> bool:
        return self.memory_limit is not None or self.slowdown is not None

    @property
    def limit(self) -> int | None:
        """For the memory model's figure."""
        return self.memory_limit and max(self.memory_limit - _MARGIN_BYTES, 0)

    def must_shrink(self, peak: int) -> bool:
        return self.saves_memory and peak > (self.limit or 0)


class Transformed(NamedTuple):
    data: bytes | None  # None to leave the compile as it is
    record: Compile | None


def transform(data: bytes, settings: Settings) -> Transformed:
    start = time.perf_counter()
    result, record = _transformed(data, settings)
    return Transformed(result, record and record._replace(hook_seconds=time.perf_counter() - start))


def _transformed(data: bytes, settings: Settings) -> Transformed:
    module = from_proto(data, verify=False)
    module.source = None  # a warning has no file to name
    module.stage, module.platform = COMPILED, settings.platform
    module.jax_version = settings.jax_version
    is_autotuners = settings.platform == "gpu" and not module.name.startswith(_JAX_NAMES)
    if module.schedule is None or is_autotuners:
        return Transformed(None, None)
    if settings.saves_memory:
        remove_barriers(module)
    analyses = Analyses(module, device=settings.device)
    before = analyses.peak.bytes
    changes, after = _changes(analyses, settings)
    facts = [row.facts for _, row in changes if row.name == Rematerialize.name]
    extra_time = round(math.prod(1 + float(each["extra_time"]) for each in facts) - 1.0, 4)
    record = Compile(
        *(module.name, settings.platform, before, after, extra_time),
        fits=None if settings.limit is None else after <= settings.limit,
        clones=sum(int(each["clones"]) for each in facts),
        memory_limit=settings.memory_limit,
    )
    if not changes:
        return Transformed(None, record)
    assert module.schedule
    if any(step.edits_graph for step, _ in changes) or settings.saves_memory:
        proto = module_proto(module)
    else:
        proto = message_class("HloModuleProto").FromString(data)
        proto.schedule.CopyFrom(schedule_proto(module.schedule))
    _keep_entry_layout(proto)
    _keep_fingerprints(proto)
    _keep_stack_frames(proto)
    return Transformed(to_binary(proto), record)


def _changes(analyses: Analyses, settings: Settings) -> tuple[Changes, int]:
    """Runs the passes. Returns those whose changes XLA is to get, and the peak that it then has."""
    module, before = analyses.module, analyses.peak.bytes
    # A wrong shape from a user's pass would fail XLA's verifier, and with it the compile.
    changes = _run(analyses, settings.passes, check_shapes=True)
    if module.schedule is None:
        raise HloError(f"a pass has removed the schedule of {module.name}, which XLA needs")
    if would_lose_donation(module) and (changes or settings.must_shrink(before)):
        return _without_donation(analyses, settings, changes, before)
    recomputed, after = _shrunk(analyses, settings)
    return changes + recomputed, after


def _without_donation(
    analyses: Analyses, settings: Settings, changes: Changes, before: int
) -> tuple[Changes, int]:
    """A pass's edits must reach XLA. Any other change is made only if it outweighs the loss."""
    name, with_donation = analyses.module.name, analyses.peak.bytes
    is_edited = any(step.edits_graph for step, _ in changes)
    changes = changes + _run(analyses, [_DropDonation()])
    if not (is_edited or settings.must_shrink(before)):
        return (changes, analyses.peak.bytes) if analyses.peak.bytes < before else ([], before)
    # They describe a result that may yet be thrown away.
    with warnings.catch_warnings(record=True) as shortfalls:
        recomputed, after = _shrunk(analyses, settings)
    if after >= before and not is_edited:
        if settings.memory_limit is not None:
            warn(
                f"{name} does not fit {format_bytes(settings.memory_limit)}, and stays at"
                f" {format_bytes(before)}. {_NO_DONATION}, which costs more than recomputing saves"
            )
        return [], before
    for shortfall in shortfalls:
        warn(f"{shortfall.message}. {_NO_DONATION}")
    if after > with_donation and not shortfalls:
        warn(f"{_NO_DONATION}, so {name} needs {format_bytes(after - with_donation)} more")
    return changes + recomputed, after


class _DropDonation(Pass):
    """As a pass, it gets the storage check."""

    name = "drop-donation"

    def run(self, module: Module) -> Outcome:
        if not can_drop_donation(module):
            raise HloError(_NO_DONATION)
        drop_donation(module)
        return Outcome(True)


def _shrunk(analyses: Analyses, settings: Settings) -> tuple[Changes, int]:
    peak, limit, slowdown = analyses.peak.bytes, settings.limit, settings.slowdown
    if not settings.must_shrink(peak):
        return [], peak
    step = Rematerialize(
        limit=None if limit is None else Bytes(limit),
        slowdown=None if slowdown is None else Share(slowdown),
        strict=False,
    )
    changes = _run(analyses, [step])
    return changes, int(changes[0][1].facts["peak_bytes"]) if changes else peak


def _run(analyses: Analyses, passes: Sequence[Pass], check_shapes: bool = False) -> Changes:
    rows = run_passes(analyses, passes, check_shapes)
    return [(step, row) for step, row in zip(passes, rows, strict=True) if row.changed]


def _keep_entry_layout(proto: Any) -> None:
    """XLA takes the entry's layout afresh from the instructions that it gets back.

    On a CPU, only the header says that an argument or a result is in host memory.
    """
    entry = next(c for c in proto.computations if c.id == proto.entry_computation_id)
    declared = proto.host_program_shape
    for instruction in entry.instructions:
        if instruction.id == entry.root_id:
            instruction.shape.CopyFrom(declared.result)
        elif instruction.opcode == "parameter":
            instruction.shape.CopyFrom(declared.parameters[instruction.parameter_number])
    entry.program_shape.CopyFrom(declared)


def _keep_fingerprints(proto: Any) -> None:
    """XLA has built its cuDNN graphs by now, and each call finds its own by the call's text.

    That text has the frontend attributes, so a clone with our mark would abort the first run.
    """
    for computation in proto.computations:
        for instruction in computation.instructions:
            marks = instruction.frontend_attributes.map
            if instruction.custom_call_target.startswith("__cudnn$") and RECOMPUTED in marks:
                del marks[RECOMPUTED]


def _keep_stack_frames(proto: Any) -> None:
    """Before JAX 0.12.2, XLA numbers the frames afresh by their first use, but keeps its old table.

    So a first computation, which nothing calls and XLA drops, uses each frame in the table's order.
    """
    number = max(computation.id for computation in proto.computations) + 1
    unused = type(proto.computations[0])(name="stack_frames", id=number)
    for frame in range(len(proto.stack_frame_index.stack_frames) + 1):  # 0 is no frame
        user = unused.instructions.add(name=f"stack_frame.{frame}", opcode="tuple")
        user.id, user.metadata.stack_frame_id = number << LOCAL_BITS | frame, frame
        write_shape(user.shape, tuple_shape([]))
    unused.root_id = user.id
    unused.program_shape.result.CopyFrom(user.shape)
    proto.schedule.sequences[number].instruction_ids.extend(i.id for i in unused.instructions)
    proto.computations.insert(0, unused)
