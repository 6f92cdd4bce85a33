"""What `hlo-opt` was asked to do, and what comes of it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from hlo_opt.cli.common.writing import STANDARD_STREAM

if TYPE_CHECKING:
    from hlo_opt.cost.assumptions import Assumptions
    from hlo_opt.cost.hardware import Device
    from hlo_opt.gates.check import Gates
    from hlo_opt.passes.framework.base import Pass
    from hlo_opt.profiles.programs import Program
    from hlo_opt.reports.overview import Row

Emits = Sequence[tuple[str, str]]  # a kind, and its path


class Settings(NamedTuple):
    # As their flags give them:
    format: str | None
    split_input_file: bool
    module: str | None
    dump_stage: str | None
    no_verify: bool
    stats: bool
    check_numerics: bool
    print_after_all: bool
    dump_to: str | None
    output_dir: str | None
    jobs: int
    lists: bool
    style: str
    mask_kernels: bool
    group_by: str | None
    top: int | None
    fit: int | None
    expect: str | None
    baseline: str | None
    update: bool
    allow_unknown: bool
    # Worked out from flags, or read from the files that they name:
    passes: "Sequence[Pass]" = ()
    emits: Emits = ()
    default_path: str = STANDARD_STREAM  # of the emits that name none; `expect` checks those
    device: "Device | None" = None
    assumptions: "Assumptions | None" = None
    profile: "Sequence[Program]" = ()
    gates: "Gates | None" = None
    has_index: bool = False

    @property
    def list_path(self) -> str | None:
        if not self.lists:
            return None
        return STANDARD_STREAM if self.output_dir else self.default_path

    @property
    def has_gates(self) -> bool:
        return bool(self.gates or self.expect)


class Task(NamedTuple):
    """One input file, with the paths of its own output."""

    path: str
    settings: Settings
    own_paths: frozenset[str] = frozenset()  # in `--output-dir`
    is_from_folder: bool = False  # then it was chosen by its name, and is one module
    must_choose: bool = False  # `--module` and `--dump-stage` apply to no folder, so to this


class Piece(NamedTuple):
    """One kind of output for one module."""

    kind: str
    path: str
    data: bytes


class Result(NamedTuple):
    """What came of one module. One that only fails a gate still has its output."""

    exit_code: int
    pieces: Sequence[Piece] | None = None
    row: "Row | None" = None  # for `--list` and the index
