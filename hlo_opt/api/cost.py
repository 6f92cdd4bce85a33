"""The cost report, and reading its options."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

from hlo_opt.analysis.cost.analysis import CostAnalysis
from hlo_opt.analysis.cost.assumptions import Assumptions
from hlo_opt.analysis.cost.devices import DEVICES, Device, built_in_device
from hlo_opt.api.guards import working_on
from hlo_opt.api.json_files import read_json
from hlo_opt.diagnostics import HloError, did_you_mean, require_type
from hlo_opt.ir.module import Module
from hlo_opt.reports.cost import CostReport

Option: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None


def cost(module: Module, *, device: Option = None, assume: Option = None) -> CostReport:
    """What one run costs. The options are as on the command line, or a file's contents."""
    for name, option in ("device", device), ("assume", assume):
        require_type(name, option, str | os.PathLike | Mapping | None, "a string, a path or a dict")
    rates, assumptions = read_device(device), read_assumptions(assume)
    with working_on(module):
        return CostReport(CostAnalysis(module, assumptions), rates)


def read_device(option: Option) -> Device | None:
    if option is None:
        return None
    if isinstance(option, Mapping):
        return Device.from_json("the given device", option)
    name = os.fspath(option)
    if isinstance(option, str) and (device := built_in_device(name)):
        return device
    if not os.path.exists(name):
        near = did_you_mean(name.lower(), DEVICES) or f"; those are {', '.join(DEVICES)}"
        raise HloError(f"'{name}' is neither a file nor a built-in device{near}")
    return read_json(name, partial(Device.from_json, name))


def read_assumptions(option: Option) -> Assumptions:
    if option is None or isinstance(option, Mapping):
        return Assumptions.from_json(option or {})
    return read_json(os.fspath(option), Assumptions.from_json)
