"""The kinds of `--emit`. Each imports what it needs, so that a run loads only what it writes."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from hlo_opt.cli.settings import Settings
from hlo_opt.diagnostics import HloError
from hlo_opt.ir.module import Module
from hlo_opt.ir.schedule import HloSchedule
from hlo_opt.text.printer import print_module

if TYPE_CHECKING:
    from hlo_opt.analysis.cost.analysis import CostAnalysis


Emitter = Callable[[Module, Settings], str | bytes]


class Kind(NamedTuple):
    emit: Emitter
    ending: str  # of its files in `--output-dir`
    between_modules: bytes | None  # None: an output can hold only one module
    flags: tuple[str, ...] = ()  # those that change it
    is_binary: bool = False

    @property
    def is_module(self) -> bool:
        return self.ending.startswith(".hlo")


def cost_analysis(module: Module, settings: Settings) -> "CostAnalysis":
    from hlo_opt.analysis.cost.analysis import CostAnalysis

    return CostAnalysis(module, settings.assumptions)


def _hlo(module: Module, settings: Settings) -> str:
    return print_module(module, settings.style, settings.mask_kernels)


def _hlo_pb(module: Module, settings: Settings) -> bytes:
    from hlo_opt.proto.messages import to_binary
    from hlo_opt.proto.modules import hlo_proto

    return to_binary(hlo_proto(module))


def _hlo_pbtxt(module: Module, settings: Settings) -> str:
    from hlo_opt.proto.modules import hlo_proto_text

    return hlo_proto_text(module)


def _schedule(module: Module, settings: Settings) -> str:
    return f"{_schedule_of(module)}\n"


def _schedule_pb(module: Module, settings: Settings) -> bytes:
    from hlo_opt.proto.messages import to_binary
    from hlo_opt.proto.schedules import schedule_proto

    return to_binary(schedule_proto(_schedule_of(module)))


def _schedule_pbtxt(module: Module, settings: Settings) -> str:
    from hlo_opt.proto.messages import to_text
    from hlo_opt.proto.schedules import schedule_proto

    return to_text(schedule_proto(_schedule_of(module)))


def _schedule_of(module: Module) -> HloSchedule:
    if module.schedule is None:
        raise HloError(f"'{module.name}' has no schedule; add --passes=schedule")
    return module.schedule


def _cost(module: Module, settings: Settings) -> str:
    from hlo_opt.reports.cost_table import cost_table

    analysis, device = cost_analysis(module, settings), settings.device
    return cost_table(analysis, device, settings.group_by, settings.top, settings.to_terminal)


def _cost_json(module: Module, settings: Settings) -> str:
    from hlo_opt.reports.cost import CostReport

    return json.dumps(CostReport(cost_analysis(module, settings), settings.device).to_dict()) + "\n"


def _cost_csv(module: Module, settings: Settings) -> str:
    from hlo_opt.reports.cost_csv import cost_csv

    analysis = cost_analysis(module, settings)
    return cost_csv(analysis, settings.device, settings.group_by, settings.top)


def _memory(module: Module, settings: Settings) -> str:
    import shutil

    from hlo_opt.reports.memory_table import memory_table

    width = shutil.get_terminal_size().columns if settings.to_terminal else None
    return memory_table(module, settings.group_by, settings.top, width)


def _memory_json(module: Module, settings: Settings) -> str:
    from hlo_opt.reports.memory import MemoryReport

    return json.dumps(MemoryReport(module).to_dict()) + "\n"


def _summary_json(module: Module, settings: Settings) -> str:
    from hlo_opt.reports.summary import Summary

    return json.dumps(Summary(cost_analysis(module, settings)).to_dict()) + "\n"


def _html(module: Module, settings: Settings) -> str:
    from hlo_opt.reports.html import html_page

    analysis = cost_analysis(module, settings)
    return html_page(analysis, settings.device, settings.group_by, settings.top)


def _dot(module: Module, settings: Settings) -> str:
    from hlo_opt.reports.dot import dot_graph

    return dot_graph(module)


_SPLIT = b"// -----\n"
_ROWS, _COSTS = ("--group-by", "--top"), ("--assume", "--device")
KINDS = {
    "hlo": Kind(_hlo, ".hlo", _SPLIT, ("--style",)),
    "hlo-pb": Kind(_hlo_pb, ".hlo.pb", None, is_binary=True),
    "hlo-pbtxt": Kind(_hlo_pbtxt, ".hlo.pbtxt", None),
    "schedule": Kind(_schedule, ".schedule.txt", _SPLIT),
    "schedule-pb": Kind(_schedule_pb, ".schedule.pb", None, is_binary=True),
    "schedule-pbtxt": Kind(_schedule_pbtxt, ".schedule.pbtxt", None),
    "cost": Kind(_cost, ".cost.txt", b"\n", _ROWS + _COSTS),
    "cost-json": Kind(_cost_json, ".cost.json", b"", _COSTS),
    "cost-csv": Kind(_cost_csv, ".cost.csv", None, _ROWS + _COSTS),
    "memory": Kind(_memory, ".memory.txt", b"\n", _ROWS),
    "memory-json": Kind(_memory_json, ".memory.json", b""),
    "summary-json": Kind(_summary_json, ".summary.json", b"", ("--assume",)),
    "html": Kind(_html, ".html", None, _ROWS + _COSTS),
    "dot": Kind(_dot, ".dot", b"\n"),
}
