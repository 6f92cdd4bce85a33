"""Writing files. Each is replaced whole or not at all."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping

from hlo_opt.diagnostics import HloError, Source
from hlo_opt.formats.table import FORMATS

_OTHER_COMPRESSIONS = ".7z", ".br", ".bz2", ".lz4", ".lzma", ".tgz", ".xz", ".zip", ".zst"

GZIP_ENDING = ".gz"


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def require_writable_ending(path: str) -> None:
    if (ending := os.path.splitext(path)[1].lower()) in _OTHER_COMPRESSIONS:
        raise HloError(f"{ending} files cannot be written; use {GZIP_ENDING}, or a pipe")
    for ending in FORMATS["stablehlo"].endings:
        if path.lower().removesuffix(GZIP_ENDING).endswith(ending):
            raise HloError(f"{ending} names StableHLO, which cannot be written; use .hlo for HLO")


def update_files(contents: Mapping[str, bytes], updated: Iterable[str]) -> None:
    """Those that `--update` writes get their folders made."""
    for path in updated:
        make_folder(os.path.dirname(path) or os.curdir)
    write_files(contents)


def write_files(contents: Mapping[str, bytes]) -> None:
    """Write every file beside its target first, and only then move them all into place.

    A file whose name asks for it is compressed.
    """
    staged: dict[str, str] = {}
    try:
        for path, data in contents.items():
            data = _packed(data) if path.lower().endswith(GZIP_ENDING) else data
            with writing_to(path):
                if is_replaceable(path):
                    target = os.path.realpath(path)
                    staged[path] = _draft_path(target)
                    _write_draft(staged[path], target, data)
                else:
                    with open(path, "ab") as stream:
                        stream.write(data)
        for path, draft in staged.items():
            with writing_to(path):
                os.replace(draft, os.path.realpath(path))
    finally:
        for draft in staged.values():
            with contextlib.suppress(OSError):
                os.remove(draft)


def make_folder(path: str) -> None:
    with writing_to(path):
        os.makedirs(path, exist_ok=True)


def _packed(data: bytes) -> bytes:
    import gzip

    return gzip.compress(data, compresslevel=6, mtime=0)  # the same input gives the same bytes


def is_replaceable(path: str) -> bool:
    """Devices, pipes and the names of open streams have to be written to where they are."""
    if os.path.basename(path) in ("", os.curdir, os.pardir):
        return False  # it names a folder, which `open` refuses
    is_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return not is_stream and (os.path.isfile(path) or not os.path.exists(path))


def _draft_path(target: str) -> str:
    return os.path.join(os.path.dirname(target), f".hlo-opt-{os.urandom(8).hex()}.tmp")


def _write_draft(draft: str, target: str, data: bytes) -> None:
    with open(draft, "xb") as file:
        if os.path.exists(target):
            # Opening it fails where the user may not write to it, which a rename would override.
            with open(target, "ab"):
                os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
        file.write(data)


@contextlib.contextmanager
def writing_to(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HloError(f"cannot write it: {error.strerror}", source=Source(path, "")) from None
