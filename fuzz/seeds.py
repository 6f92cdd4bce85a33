"""Small modules to start from. In a large one, most changes would fall on the same few opcodes."""

from collections.abc import Iterator
from pathlib import Path

import hlo_opt
from hlo_opt.ir.module import Module

TESTDATA = Path(__file__).resolve().parent.parent / "testdata"
_TAKEN_APART = "every_spelling.hlo", "protos/attributes.hlo", "protos/attributes-0.12.hlo"
_MOST_CHARACTERS = 4000


def texts() -> Iterator[str]:
    for path in sorted(TESTDATA.rglob("*.hlo")):
        yield from [t for t in path.read_text().split("// -----") if len(t) < _MOST_CHARACTERS]
    for row in "{1, 0}", "{ 1.5, -inf }", "{(1, 2), (3, nan)}":  # long enough for the shortcut
        element_type = "c64" if "(" in row else "f32"
        yield f"c = {element_type}[400,2] constant({{ {', '.join([row] * 400)} }})"
    for name in _TAKEN_APART:
        yield from map(hlo_opt.to_text, _each_instruction(TESTDATA / name))


def protos() -> Iterator[bytes]:
    yield from (path.read_bytes() for path in sorted(TESTDATA.glob("protos/*.pb*")))
    for text in texts():
        try:
            yield hlo_opt.to_proto(hlo_opt.parse(text))
        except hlo_opt.HloError:
            continue  # some samples are wrong on purpose


def _each_instruction(path: Path) -> Iterator[Module]:
    """A module of each instruction and its operands."""
    for computation in hlo_opt.load(path, verify=False).computations:
        for instruction in computation.instructions:
            module = hlo_opt.load(path, verify=False)
            try:
                root = f"{computation.name}/{instruction.name}"
                hlo_opt.optimize(module, f"extract:root={root}:depth=1", verify=False)
            except hlo_opt.HloError:
                continue  # such as a start without its done
            yield module
