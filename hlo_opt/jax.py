"""Puts our schedule into JAX's CPU compiles. `install` and `uninstall` are public."""

import warnings
from functools import partial
from importlib import import_module
from typing import Any

from hlo_opt.api.guards import collector_paused, require_count
from hlo_opt.api.protos import from_proto
from hlo_opt.diagnostics import HloError, HloWarning
from hlo_opt.proto.messages import message_class, to_binary
from hlo_opt.proto.schedules import schedule_proto
from hlo_opt.scheduling.packing import schedule_for_cpu

__all__ = ["install", "uninstall"]

_NAME = "hlo-opt-schedule"


def install(*, effort: int = 2) -> None:
    """Reorder each CPU compile from now on, so that it needs less temporary memory.

    What JAX has compiled already stays as it is, until `jax.clear_caches()`.
    """
    require_count("effort", effort)
    uninstall()  # a name that is registered twice runs twice
    xla = _extension()
    xla.register_hlo_module_transformation(
        partial(_reschedule, effort=effort),
        name=_NAME,
        stage=xla.PipelineStage.POST_SCHEDULER,
        platforms="cpu",
    )


def uninstall() -> None:
    xla = _extension()
    xla.clear_hlo_module_transformation(_NAME, xla.PipelineStage.POST_SCHEDULER, "cpu")


def _extension() -> Any:
    try:
        return import_module("jax.extend.xla")
    except ImportError as error:
        raise HloError("this needs JAX 0.10.2 or later, which the `jax` extra installs") from error


def _reschedule(data: bytes, effort: int) -> bytes | None:
    """The module's proto with only its schedule changed, or None to leave it as it is."""
    try:
        with collector_paused():
            module = from_proto(data, verify=False)
            schedule = schedule_for_cpu(module, effort) if module.schedule else None
            if schedule is None:
                return None
            proto = message_class("HloModuleProto").FromString(data)
            proto.schedule.CopyFrom(schedule_proto(schedule))
            return to_binary(proto)
    except Exception as error:  # anything that escaped would fail the user's compile
        problem = f"hlo-opt left a compile's schedule as it was: {error}"
        # So would this warning, where warnings are made errors.
        with warnings.catch_warnings():
            warnings.simplefilter("always", HloWarning)
            warnings.warn(HloWarning(problem), stacklevel=1)
        return None
