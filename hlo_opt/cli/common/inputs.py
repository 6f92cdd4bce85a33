"""From a command's arguments to modules."""

import os
from collections.abc import Sequence

from hlo_opt.api.files import read_bytes
from hlo_opt.api.reading import files_of, load, parse_bytes
from hlo_opt.cli.common.writing import STANDARD_STREAM, refuse_overwriting
from hlo_opt.ir.module import Module


def read_module(path: str, verify: bool, outputs: Sequence[str | None]) -> Module:
    """The only module of a file, of a folder or of standard input. No output may be its file."""
    if not is_folder(path):
        refuse_overwriting([path], outputs)
        return parse_bytes(*named_bytes(path), verify)
    from hlo_opt.formats.folders import modules_in

    files = [file for found in modules_in(path, None, None)[0] for file in files_of(found)]
    refuse_overwriting(files, outputs)
    return load(path, verify)


def named_bytes(path: str) -> tuple[str, bytes]:
    if path == STANDARD_STREAM:
        return "<stdin>", read_bytes(0, "<stdin>")
    return path, read_bytes(path)


def is_folder(path: str) -> bool:
    return path != STANDARD_STREAM and os.path.isdir(path)
