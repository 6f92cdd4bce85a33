"""Reading modules."""

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from hlo_opt.api.files import read_bytes
from hlo_opt.api.guards import collector_paused
from hlo_opt.diagnostics import HloError, Source, out_of_memory_refused, warn
from hlo_opt.formats.table import (
    Found,
    is_profile_file,
    modules_in_file,
    modules_in_profile,
    modules_in_text,
    numbered,
)
from hlo_opt.ir.fusions import separate_bodies
from hlo_opt.ir.module import Module
from hlo_opt.verifier import verify

if TYPE_CHECKING:
    from hlo_opt.profiles.programs import Program

# A Module, a path, or JAX's Lowered, Compiled or Exported, whose types would need JAX imported.
Loadable: TypeAlias = Any
Reader = Callable[[str], tuple[str, bytes]]  # from a path to its name in messages, and its bytes

_WANTED = "a Module, a path, or a JAX Lowered, Compiled or Exported"
_NO_CHOICE = "module=... needs a folder, or a file of modules"


def named_file(path: str) -> tuple[str, bytes]:
    return path, read_bytes(path)


def parse(text: str, verify: bool = True) -> Module:
    """Read HLO or StableHLO text. Structure is always checked; `verify` checks shapes too."""
    if not isinstance(text, str):
        raise TypeError(f"parse takes text, not {type(text).__name__}; see load and from_proto")
    source = Source("<string>", text.removeprefix("\ufeff").replace("\r\n", "\n"))
    with out_of_memory_refused(source.name):
        found = numbered(modules_in_text(source))
    return read_only(source.name, found, verify)


def load(path: Loadable, verify: bool = True, *, module: str | None = None) -> Module:
    """Read a file of any format, a folder, a profile, or a JAX Lowered, Compiled or Exported.

    Where there are several modules, `module` chooses one as `--module` does.
    """
    name = path_of(path)
    if module is not None and name is None:
        raise HloError(_NO_CHOICE)
    if isinstance(path, Module):
        return path
    if name is None:
        from hlo_opt.formats import jax_objects

        with collector_paused():
            if made := jax_objects.read(path):
                return _checked(made, verify)
        advice = "; call its lower(...) first" if hasattr(path, "lower") else ""
        kind = type(path)
        owner = f"{kind.__module__}." * (kind.__name__ == Module.__name__)  # as MLIR's is called
        raise TypeError(f"module must be {_WANTED}, not {owner}{kind.__name__}{advice}")
    if os.path.isdir(name):
        name = _only_file_in(name, module)
        module = module if is_chosen_inside(name) else None
    name, found = modules_at(name)
    if module is not None and not found[0].names:
        raise HloError(_NO_CHOICE, source=Source(name, ""))
    return read_only(name, chosen(name, found, module, None), verify)


def path_of(given: Loadable) -> str | None:
    """None for a module, or for an object of JAX's."""
    if not isinstance(given, str | bytes | os.PathLike):
        return None
    name = os.fsdecode(given)
    if ("\n" in name or "\0" in name) and not os.path.exists(name):
        raise TypeError(f"module must be {_WANTED}, not its contents; see parse and from_proto")
    return name


def parse_bytes(name: str, data: bytes, check_shapes: bool = True) -> Module:
    """Read the only module of a file, in whichever format it has."""
    return read_only(name, find_modules(name, data), check_shapes)


def modules_at(
    path: str, read: Reader = named_file, format_: str | None = None, is_split: bool = False
) -> tuple[str, list[Found]]:
    """Its name in messages, and the modules of a file or of what `modules_in` gave."""
    if _is_session(path):
        with collector_paused(), out_of_memory_refused(path):
            return path, modules_in_profile(path, map(named_file, files_of(path)))
    name, data = read(path)
    return name, find_modules(name, data, format_, is_split)


def is_chosen_inside(path: str) -> bool:
    """Whether `--module` still has to choose among the modules of a folder's file."""
    return is_profile_file(path) or _is_session(path)


def read_profile(path: str) -> "list[Program]":
    """For `--profile`: an xplane, a trace, or a folder that holds one session."""
    from hlo_opt.formats.folders import listing, profiles_in
    from hlo_opt.profiles.reading import read_programs

    found = profiles_in(path) if os.path.isdir(path) else [path]
    if len(found) != 1:
        several = f"holds {len(found)} profiles; name one of them:\n{listing(found)}"
        problem = several if found else "holds no *.xplane.pb and no *.trace.json.gz"
        raise HloError(f"this folder {problem}", source=Source(path, ""))
    with collector_paused(), out_of_memory_refused(found[0]):
        return read_programs(found[0], map(named_file, files_of(found[0])))


def files_of(path: str) -> list[str]:
    """Of an input: itself, or those of a profile's hosts."""
    if not _is_session(path):
        return [path]
    from hlo_opt.formats.folders import host_files

    return host_files(path)


def _is_session(path: str) -> bool:
    """The only folder that is one input is a profile of several hosts."""
    return path != "-" and os.path.isdir(path)


def find_modules(
    name: str, data: bytes, format_: str | None = None, is_split: bool = False
) -> list[Found]:
    with collector_paused(), out_of_memory_refused(name):
        return modules_in_file(name, data, format_, is_split)


def chosen(name: str, found: list[Found], pattern: str | None, stage: str | None) -> list[Found]:
    """Those that `--module` and `--dump-stage` leave. A file that is one module has no choice."""
    if not (pattern or stage) or not found[0].names:
        return found
    from hlo_opt.formats.folders import matches

    staged = [each for each in found if stage in (None, each.stage)]
    if not staged:
        problem = f"no module here was dumped {stage} optimizations; see --dump-stage"
        raise HloError(problem, source=Source(name, ""))
    if matching := [each for each in staged if matches(each.names, pattern)]:
        return matching
    problem = f"no module matches '{pattern}'. There are:\n{_listed(staged)}"
    raise HloError(problem, source=Source(name, ""))


def lacking_in(name: str, found: list[Found], pattern: str | None, stage: str | None) -> list[str]:
    """The modules that a dump to standard output has only at the other stage, by their places."""
    if stage is None:
        return []
    from hlo_opt.formats.folders import matches

    def compilation(each: Found) -> list[str]:
        return re.findall(r"module_\d+", each.names[1])[:1]  # of XLA's label

    complete = [compilation(each) for each in found if each.stage == stage]
    return [
        f"{name} #{each.names[-1]}"
        for each in found
        if each.stage and compilation(each) not in complete and matches(each.names, pattern)
    ]


def warn_of_lacking(paths: Sequence[str], stage: str | None) -> None:
    if not paths:
        return
    from hlo_opt.formats.folders import lack_in_words

    for path in paths:
        warn(f"{lack_in_words(stage)}, so it is left out", source=Source(path, ""))


def read_checked(name: str, read: Callable[[], Module], check_shapes: bool) -> Module:
    with collector_paused(), out_of_memory_refused(name):
        return _checked(read(), check_shapes)


def read_only(name: str, found: Sequence[Found], check_shapes: bool) -> Module:
    if len(found) > 1:
        raise HloError(_several(len(found), _listed(found)), source=Source(name, ""))
    return read_checked(name, found[0].read, check_shapes)


def _only_file_in(folder: str, pattern: str | None) -> str:
    from hlo_opt.formats.folders import listing, modules_in

    paths, lacking = modules_in(folder, pattern, None)
    if len(paths) > 1:
        names = listing([os.path.relpath(path, folder) for path in paths])
        raise HloError(_several(len(paths), names), source=Source(folder, ""))
    warn_of_lacking(lacking, None)
    return paths[0]


def _several(count: int, listing: str) -> str:
    advice = "Take one out with hlo-opt --module, or in Python with load(path, module=...)"
    return f"one module is needed, and this holds {count}. {advice}:\n{listing}"


def _listed(found: Sequence[Found]) -> str:
    from hlo_opt.formats.folders import listing

    return listing([": ".join([each.names[-1], *each.names[-2:-1]]) for each in found])


def _checked(module: Module, check_shapes: bool) -> Module:
    verify(module, shapes=check_shapes, just_read=True)
    with module.locating_errors():
        separate_bodies(module)
    return module
