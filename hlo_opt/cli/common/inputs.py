"""From a command's arguments to modules."""

import os

from hlo_opt.api.files import read_bytes
from hlo_opt.api.reading import load, parse_bytes
from hlo_opt.cli.common.writing import STANDARD_STREAM
from hlo_opt.ir.module import Module


def read_module(path: str, verify: bool) -> Module:
    """The only module of a file, of a folder or of standard input."""
    if is_folder(path):
        return load(path, verify)
    return parse_bytes(*named_bytes(path), verify)


def named_bytes(path: str) -> tuple[str, bytes]:
    if path == STANDARD_STREAM:
        return "<stdin>", read_bytes(0, "<stdin>")
    return path, read_bytes(path)


def is_folder(path: str) -> bool:
    return path != STANDARD_STREAM and os.path.isdir(path)
