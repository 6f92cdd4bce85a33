"""StableHLO: text, bytecode, a portable artifact or a serialized `Exported`. jaxlib converts it."""

import os
import re
import struct
import sys

from hlo_opt.diagnostics import TRUNCATED, HloError, Source, printable
from hlo_opt.ir.module import Module
from hlo_opt.ir.stage import LOWERED

_BYTECODE_MARK = b"ML\xefR"
_EXPORTED_MODULE_SLOT = 30  # of `mlir_module_serialized`, in the table of `jax.export`'s flatbuffer
_UNNAMED_FILE = "-"  # what MLIR calls the text that it is given
# The words of jaxlib's complaints, and what a user can do about each.
_ADVICE = {
    r"tensor<[^>]*\?": "it has symbolic sizes, so export it with fixed ones",
    "__elided__": "its large constants were left out, so print it with them",
    "`main`": "name the entry function @main",
}


def is_binary(data: bytes) -> bool:
    return data.startswith(_BYTECODE_MARK) or _in_exported(data) is not None


def read_binary(name: str, data: bytes) -> Module:
    source = Source(name, "")
    return _read(_converted(_in_exported(data) or data, source, 0), source)


def read_text(source: Source) -> Module:
    """Operations without a location get their own line in the file."""
    above = source.line_at(0) - 1
    data = ("\n" * above + _with_resources_inline(source.text)).encode(errors="surrogateescape")
    return _read(_converted(data, source, above), Source(source.name, ""))


def _with_resources_inline(text: str) -> str:
    """PyTorch's exporters put weights below the module, where jaxlib's converter does not look."""
    # The first four bytes of each are its alignment.
    blobs = dict(
        re.findall(r'(?m)^\s*("[^"\n]*"|[\w.$-]+): "0x\w{8}(\w+)"', text.partition("{-#")[2])
    )

    def inline(use: re.Match[str]) -> str:
        return f'dense<"0x{blobs[use[1]]}">' if use[1] in blobs else use[0]

    return re.sub(r"dense_resource<([^>\n]*)>", inline, text) if blobs else text


def _in_exported(data: bytes) -> bytes | None:
    """The portable artifact in what `Exported.serialize()` gives."""
    try:
        (table,) = struct.unpack_from("<I", data)
        slots = table - struct.unpack_from("<i", data, table)[0]
        field = table + struct.unpack_from("<H", data, slots + _EXPORTED_MODULE_SLOT)[0]
        vector = field + struct.unpack_from("<I", data, field)[0]
        (size,) = struct.unpack_from("<I", data, vector)
    except struct.error:
        return None
    start = vector + 4
    return data[start : start + size] if data.startswith(_BYTECODE_MARK, start) else None


def _converted(data: bytes, source: Source, lines_above: int) -> bytes:
    import subprocess
    import tempfile
    from importlib.util import find_spec

    if find_spec("jaxlib") is None:
        problem = "this is StableHLO, which needs the jax extra: pip install 'hlo-opt[jax]'"
        raise HloError(problem, source=source)
    program = os.path.join(os.path.dirname(__file__), "convert_stablehlo.py")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    # With a pipe, a converter that died early would end the command by SIGPIPE.
    with tempfile.TemporaryFile() as given:
        given.write(data)
        given.seek(0)
        command = [sys.executable, "-P", program]
        run = subprocess.run(command, stdin=given, capture_output=True, env=environment)
    if run.returncode:
        raise _explained(run.stderr.decode(errors="replace"), source, lines_above)
    return run.stdout


def _explained(complaint: str, source: Source, lines_above: int) -> HloError:
    """jaxlib's first error, at its place in the text if it has one there."""
    found = re.search(r"(?:(\S+):(\d+):(\d+): )?error: (.*)", complaint)
    if found is None:
        failed_check = re.search(r"Check failed.*", complaint)
        reason = failed_check[0] if failed_check else complaint.strip().partition("\n")[0]
        return HloError(
            f"jaxlib cannot convert this StableHLO: {reason or 'it crashed'}", source=source
        )
    file, line, column, reason = found.groups()
    problem, offset = f"jaxlib cannot convert this StableHLO: {reason}", None
    if file == _UNNAMED_FILE and source.text and int(line) > lines_above:
        before = source.text.split("\n")[: int(line) - lines_above - 1]
        offset = min(sum(map(len, before)) + len(before) + int(column) - 1, len(source.text))
    elif file not in (None, _UNNAMED_FILE, "<unknown>"):
        problem += f" (from {file}:{line})"
    text = source.text
    is_cut = text.count("{") > text.count("}") or re.search(
        "only .* remain|alias was never defined", reason
    )
    if is_cut:
        return HloError(problem + TRUNCATED, offset, source)
    advice = [words for sign, words in _ADVICE.items() if re.search(sign, complaint)]
    return HloError("; ".join([problem, *advice[-1:]]), offset, source)


def _read(data: bytes, source: Source) -> Module:
    from hlo_opt.proto.messages import message_class

    proto = message_class("HloModuleProto").FromString(data)
    for computation in proto.computations:
        for instruction in computation.instructions:
            if instruction.metadata.source_file == _UNNAMED_FILE:
                instruction.metadata.source_file = printable(source.name)
    return read_lowered(source.name, proto.SerializeToString())


def read_lowered(name: str, data: bytes) -> Module:
    """From the proto that the installed jaxlib made of StableHLO."""
    module = read_jaxlibs_proto(name, data)
    module.stage = LOWERED
    return module


def read_jaxlibs_proto(name: str, data: bytes) -> Module:
    from importlib.metadata import version

    from hlo_opt.proto import modules

    release = tuple(map(int, re.findall(r"\d+", version("jaxlib"))[:3]))
    return modules.read_binary(name, data, release)
