"""Puts our passes into JAX's compiles. `install` and `uninstall` are public."""

import hashlib
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from hlo_opt.api.guards import collector_paused, require_count, size_of
from hlo_opt.api.modules import passes_of
from hlo_opt.cost.hardware import device_of_kind
from hlo_opt.diagnostics import HloError, HloWarning, require_type
from hlo_opt.jax.transform import Compile, Settings, transform
from hlo_opt.passes.framework.base import Pass
from hlo_opt.passes.schedule import Schedule

__all__ = ["Compile", "Hook", "install", "uninstall"]

_NAME = "hlo-opt"
_XLAS_PASS = "jax_compiler_enable_remat_pass"
_PLATFORMS = {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}  # JAX's names, and ours
# JAX compiles from several threads. Our work pauses the collector, which is the whole process's.
_WORKING = threading.RLock()
_INSTALLING = threading.RLock()


class Hook:
    """What `install` returns. As a context manager, it uninstalls itself on leaving."""

    def __init__(self, settings: dict[str, Settings], cache_key: str) -> None:
        self.compiles: list[Compile] = []
        self._settings = settings
        self._cache_key = cache_key
        self._others_key: Callable[[], str] = str
        self._stopped_xlas_pass = False

    def __enter__(self) -> "Hook":
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()

    def uninstall(self) -> None:
        global _installed
        with _INSTALLING:
            if _installed is not self:
                return
            xla, keys = _jax("extend.xla"), _jax("_src.cache_key")
            stage = xla.PipelineStage.POST_SCHEDULER
            xla.clear_hlo_module_transformation(_NAME, stage, list(self._settings))
            _installed, self._cache_key = None, ""  # someone may have wrapped our key since
            if keys.custom_hook == self._key:
                keys.custom_hook = self._others_key
            if self._stopped_xlas_pass:
                _jax("").config.update(_XLAS_PASS, True)

    def _install(self) -> None:
        global _installed
        xla, keys = _jax("extend.xla"), _jax("_src.cache_key")
        # The text of JAX's `custom_hook` is part of the persistent cache's key.
        self._others_key, keys.custom_hook, _installed = keys.custom_hook, self._key, self
        for name, settings in self._settings.items():
            xla.register_hlo_module_transformation(
                partial(self._transform, settings=settings),
                name=_NAME,
                stage=xla.PipelineStage.POST_SCHEDULER,
                platforms=name,
            )
        # On a GPU, XLA's own rematerialization follows ours, and can undo a fit by packing worse.
        # The switch is for all platforms, and a TPU cannot do without that pass.
        limited = {s.platform for s in self._settings.values() if s.memory_limit is not None}
        if "gpu" in limited and "tpu" not in limited and getattr(_jax("").config, _XLAS_PASS):
            _jax("").config.update(_XLAS_PASS, False)
            self._stopped_xlas_pass = True

    def _key(self) -> str:
        return self._others_key() + self._cache_key

    def _transform(self, data: bytes, settings: Settings) -> bytes | None:
        """Anything that escaped would fail the user's compile, even a warning made an error."""
        result = None
        with _WORKING:
            with collector_paused(), warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", HloWarning)
                try:
                    result, record = transform(data, settings)
                except Exception as error:
                    reason = str(error) if isinstance(error, HloError) else repr(error)
                    problems = [f"hlo-opt left a compile as it was: {reason}"]
                else:
                    self.compiles += filter(None, [record])
                    problems = [str(each.message) for each in caught]
            for problem in problems:
                try:
                    warnings.warn(HloWarning(problem), stacklevel=1)
                except HloWarning as warning:
                    warnings.showwarning(warning, HloWarning, __file__, 0)
        return result


_installed: Hook | None = None


def install(
    *,
    memory_limit: int | str | None = None,
    slowdown: float | None = None,
    passes: str | Pass | Iterable[str | Pass] | None = None,
    platforms: str | Sequence[str] | None = None,
    effort: int = 2,
) -> Hook:
    """From now on, make each compile fit `memory_limit`, or save what `slowdown` more time buys.

    `passes` run before that. With none of the three, CPU compiles are only reordered.
    """
    require_count("effort", effort)
    require_type("platforms", platforms, str | Iterable | None, "a name, or a list of names")
    require_type("slowdown", slowdown, int | float | None, "a number, such as 0.05")
    if slowdown is not None and not slowdown >= 0:
        raise ValueError(f"slowdown must be 0 or more, not {slowdown}")
    only_reorders = memory_limit is None and slowdown is None and passes is None
    steps = [Schedule(effort=effort)] if only_reorders else passes_of(passes or [])
    if other := next((step for step in steps if not step.keeps_program), None):
        raise ValueError(f"the pass '{other.name}' makes another program, so no compile can run it")
    version = _jax("").__version_info__
    settings = {
        name: Settings(
            _PLATFORMS[name], steps, _limit(memory_limit, name), slowdown, _rates(name), version
        )
        for name in _platform_names(platforms or ["cpu"] * only_reorders)
    }
    hook = Hook(settings, f"hlo-opt {_own_digest()} {settings} {[*map(_digest_of, steps)]}")
    with _INSTALLING:
        uninstall()  # a name that is registered twice runs twice
        hook._install()
    if not only_reorders:
        _jax("").clear_caches()  # or a step that was compiled before would come back as it was
    return hook


def uninstall() -> None:
    with _INSTALLING:
        if _installed:
            _installed.uninstall()


def _jax(name: str) -> Any:
    try:
        return import_module(f"jax.{name}".rstrip("."))
    except ImportError as error:
        raise HloError("this needs JAX 0.10.2 or later, which the `jax` extra installs") from error


def _platform_names(given: str | Sequence[str]) -> list[str]:
    running = [name for name in _jax("extend.backend").backends() if name in _PLATFORMS]
    names = [given] if isinstance(given, str) else list(given) or running
    gpu = next((name for name in running if _PLATFORMS[name] == "gpu"), "cuda")
    names = [gpu if name == "gpu" else name for name in names]
    if unknown := [name for name in names if name not in _PLATFORMS]:
        raise ValueError(f"platforms may be {', '.join(_PLATFORMS)}, but not {unknown[0]!r}")
    for name in names:
        _require_hookable(name)
    return list(dict.fromkeys(names))


def _require_hookable(platform: str) -> None:
    """Tries a hook that does nothing. JAX 0.10.2 does not say if it could not register one."""
    xla, name = _jax("extend.xla"), f"{_NAME}-trial"
    with suppress(RuntimeError):
        xla.register_hlo_module_transformation(lambda _: None, name=name, platforms=platform)
        if xla.clear_hlo_module_transformation(name, platforms=platform):
            return
    raise HloError(f"JAX takes no hook for {platform}: its plugin is missing, or JAX is too old")


def _local_device(platform: str) -> Any:
    backend = _jax("extend.backend").backends().get(platform)
    return backend and backend.local_devices()[0]


def _rates(platform: str) -> Any:
    device = _local_device(platform)
    return device and device_of_kind(device.device_kind)


def _limit(given: int | str | None, platform: str) -> int | None:
    if given == "auto":
        if platform == "cpu":
            return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        device = _local_device(platform)
        if size := ((device and device.memory_stats()) or {}).get("bytes_limit"):
            return int(size)
        raise ValueError(
            f"no {platform} device says how much memory it has: give memory_limit a size"
        )
    return size_of("memory_limit", given)


@cache
def _own_digest() -> str:
    """Any other version of our code may give another result."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _digest_of(step: Pass) -> str:
    """So may any other version of a user's pass.

    One without a file, or whose options are no fields of a dataclass, is never found in the cache.
    """
    file = getattr(sys.modules.get(type(step).__module__), "__file__", "") or ""
    is_known = is_dataclass(step) and os.path.isfile(file)
    code = Path(file).read_bytes() if is_known else os.urandom(16)
    return hashlib.sha256(code).hexdigest()
