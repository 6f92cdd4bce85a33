"""The kinds of output, as `--emit` names them. Each imports what it needs when it is written."""

import json
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from hlo_opt.diagnostics import HloError, did_you_mean
from hlo_opt.ir.module import Module
from hlo_opt.ir.schedule import HloSchedule
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.view import View
from hlo_opt.text.printer import print_module

STYLES = "default", "short", "canonical"

Emitter = Callable[[Analyses, View], str | bytes]


class Kind(NamedTuple):
    emit: Emitter
    ending: str  # of its files in `--output-dir`
    between_modules: bytes | None  # None: an output can hold only one module
    is_binary: bool = False

    @property
    def is_module(self) -> bool:
        return self.ending.startswith(".hlo")


def module_text(module: Module, style: str = "default", mask_kernels: bool = False) -> str:
    if style not in STYLES:
        raise HloError(f"unknown style '{style}'{did_you_mean(style, STYLES)}")
    if style == "canonical":
        from hlo_opt.canonical.form import canonical_module

        module = canonical_module(module, mask_kernels)
    return print_module(module, style == "short")


def _report(file: str, function: str) -> Emitter:
    return lambda *given: getattr(import_module(f"hlo_opt.reports.{file}"), function)(*given)


def _json(file: str, name: str) -> Emitter:
    def emit(analyses: Analyses, view: View) -> str:
        report = getattr(import_module(f"hlo_opt.reports.{file}"), name)(analyses)
        return json.dumps(report.to_dict()) + "\n"

    return emit


def _hlo(analyses: Analyses, view: View) -> str:
    return module_text(analyses.module, view.style, view.mask_kernels)


def _proto(analyses: Analyses, view: View) -> bytes:
    from hlo_opt.proto.messages import to_binary
    from hlo_opt.proto.modules import hlo_proto

    return to_binary(hlo_proto(analyses.module))


def _proto_text(analyses: Analyses, view: View) -> str:
    from hlo_opt.proto.modules import hlo_proto_text

    return hlo_proto_text(analyses.module)


def _schedule(analyses: Analyses, view: View) -> str:
    return f"{_schedule_of(analyses.module)}\n"


def _schedule_pb(analyses: Analyses, view: View) -> bytes:
    from hlo_opt.proto.messages import to_binary
    from hlo_opt.proto.schedules import schedule_proto

    return to_binary(schedule_proto(_schedule_of(analyses.module)))


def _schedule_pbtxt(analyses: Analyses, view: View) -> str:
    from hlo_opt.proto.messages import to_text
    from hlo_opt.proto.schedules import schedule_proto

    return to_text(schedule_proto(_schedule_of(analyses.module)))


def _schedule_of(module: Module) -> HloSchedule:
    if module.schedule is None:
        raise HloError(f"'{module.name}' has no schedule; add --passes=schedule")
    return module.schedule


_SPLIT = b"// -----\n"
KINDS = {
    "hlo": Kind(_hlo, ".hlo", _SPLIT),
    "hlo-pb": Kind(_proto, ".hlo.pb", None, is_binary=True),
    "hlo-pbtxt": Kind(_proto_text, ".hlo.pbtxt", None),
    "schedule": Kind(_schedule, ".schedule.txt", _SPLIT),
    "schedule-pb": Kind(_schedule_pb, ".schedule.pb", None, is_binary=True),
    "schedule-pbtxt": Kind(_schedule_pbtxt, ".schedule.pbtxt", None),
    "cost": Kind(_report("cost.table", "cost_table"), ".cost.txt", b"\n"),
    "cost-json": Kind(_json("cost.document", "CostReport"), ".cost.json", b""),
    "cost-csv": Kind(_report("cost.csv", "cost_csv"), ".cost.csv", None),
    "memory": Kind(_report("memory.table", "memory_table"), ".memory.txt", b"\n"),
    "memory-json": Kind(_json("memory.document", "MemoryReport"), ".memory.json", b""),
    "advice": Kind(_report("advice.table", "advice_table"), ".advice.txt", b"\n"),
    "advice-json": Kind(_report("advice.document", "advice_json"), ".advice.json", b""),
    "summary-json": Kind(_json("summary", "Summary"), ".summary.json", b""),
    "html": Kind(_report("html.page", "html_page"), ".html", None),
    "dot": Kind(_report("dot", "dot_graph"), ".dot", b"\n"),
}
