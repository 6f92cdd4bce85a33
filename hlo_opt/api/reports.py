"""The cost, memory and advice reports, and reading their options."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from hlo_opt.api.files import read_json
from hlo_opt.api.guards import size_of, view_of, working_on
from hlo_opt.api.reading import Loadable, load, read_profile
from hlo_opt.cost.assumptions import Assumptions
from hlo_opt.cost.hardware import DEVICES, Device, built_in_device
from hlo_opt.diagnostics import HloError, did_you_mean, printable, require_type
from hlo_opt.ir.copying import copy_module
from hlo_opt.ir.module import Module
from hlo_opt.memory.peak import UnboundedError
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.cost.document import CostReport
from hlo_opt.reports.memory.document import MemoryReport
from hlo_opt.reports.view import View
from hlo_opt.units import parse_seconds

if TYPE_CHECKING:
    from hlo_opt.reports.advice.document import AdviceReport

Option: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None


def cost(
    module: Loadable,
    *,
    device: Option = None,
    assume: Option = None,
    profile: str | os.PathLike[str] | None = None,
    step_time: str | float | None = None,
    group_by: str | None = None,
    top: int | None = None,
) -> CostReport:
    """What one run costs. The options are as on the command line, or a file's contents."""
    from hlo_opt.reports.cost.table import cost_parts

    rates, assumptions, view = read_device(device), read_assumptions(assume), view_of(group_by, top)
    assumptions = assumptions._replace(step_seconds=read_step_time(step_time))
    module = load(module) if profile is None else _with_profile(module, profile)
    with working_on(module):
        analyses = Analyses(module, assumptions, rates)
        return CostReport(analyses).showing(cost_parts(analyses, view))


def _with_profile(given: Loadable, profile: str | os.PathLike[str]) -> Module:
    """A module of the caller's own stays as it is."""
    from hlo_opt.profiles.matching import attach_profile

    require_type("profile", profile, str | os.PathLike, "a path")
    module = load(given)
    with working_on(module):
        module = copy_module(module)[0] if module is given else module
        attach_profile(module, read_profile(os.fspath(profile)))
    return module


def read_step_time(given: str | float | None) -> float | None:
    """A number is seconds."""
    require_type(
        "step_time", given, str | float | int | None, "a string such as '12ms', or seconds"
    )
    seconds = parse_seconds(given) if isinstance(given, str) else given
    if given is not None and not 1e-100 < (seconds or 0) < 1e100:
        raise HloError(f"a step's time must be above 0, and have a unit as in 12ms, not {given!r}")
    return seconds


def _require_option(name: str, option: Option) -> None:
    require_type(name, option, str | os.PathLike | Mapping | None, "a string, a path or a dict")


def read_device(option: Option) -> Device | None:
    _require_option("device", option)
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
    _require_option("assume", option)
    if option is None or isinstance(option, Mapping):
        return Assumptions.from_json(option or {})
    return read_json(os.fspath(option), Assumptions.from_json)


def memory(
    module: Loadable, *, device: Option = None, group_by: str | None = None, top: int | None = None
) -> MemoryReport:
    """The memory that the module needs under its schedule, or else in its written order."""
    from hlo_opt.reports.memory.table import memory_parts

    named, view = read_device(device), view_of(group_by, top)
    module = load(module)
    with working_on(module):
        analyses = Analyses(module, device=named)
        report = MemoryReport(analyses)
        try:
            return report.showing(memory_parts(analyses, view), sys.maxsize)
        except UnboundedError as error:
            return report.showing([printable(f"{module.name}: {error.message}")], sys.maxsize)


def advice(
    module: Loadable, *, fit: int | str | None = None, device: Option = None, assume: Option = None
) -> "AdviceReport":
    """What to change in the program so that it needs less memory, or so that it fits a size."""
    from hlo_opt.reports.advice.document import AdviceReport
    from hlo_opt.reports.advice.table import advice_parts

    view = View(fit=size_of("fit", fit))
    rates, assumptions = read_device(device), read_assumptions(assume)
    module = load(module)
    with working_on(module):
        analyses = Analyses(module, assumptions, rates)
        return AdviceReport(analyses, view.fit).showing(advice_parts(analyses, view), sys.maxsize)
