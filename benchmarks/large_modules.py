"""Makes modules of any size in which every pass has work to do.

`python benchmarks/large_modules.py wide 400000` prints one.
"""

import argparse
from collections.abc import Callable, Iterator

ARRAY = "f32[8,8]{1,0}"
STATE = f"(s32[], {ARRAY})"

SHARED = f"""HloModule large

%sum (a: f32[], b: f32[]) -> f32[] {{
  %a = f32[] parameter(0)
  %b = f32[] parameter(1)
  ROOT %total = f32[] add(%a, %b)
}}

%square (v: f32[8,8]) -> f32[8,8] {{
  %v = {ARRAY} parameter(0)
  ROOT %squared = {ARRAY} multiply(%v, %v)
}}
"""
BLOCK_SIZE = 20


def block(n: int, x: str) -> str:
    """From `x` to `%y.n`, past constants to fold, identities, twins, dead code and shared calls."""
    notes = f'metadata={{op_name="jit(f)/layer_{n}/dot" source_file="f.py" source_line={n + 1}}}'
    contracting = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    return f"""\
  %part.{n} = f32[] constant({n}.5)
  %scale.{n} = f32[] add(%part.{n}, %part.{n})
  %scales.{n} = {ARRAY} broadcast(%scale.{n}), dimensions={{}}
  %one.{n} = f32[] constant(1)
  %ones.{n} = {ARRAY} broadcast(%one.{n}), dimensions={{}}
  %same.{n} = {ARRAY} multiply({x}, %ones.{n})
  %scaled.{n} = {ARRAY} divide(%same.{n}, %scales.{n})
  %first.{n} = {ARRAY} tanh(%scaled.{n})
  %twin.{n} = {ARRAY} tanh(%scaled.{n})
  %both.{n} = {ARRAY} add(%first.{n}, %twin.{n})
  %dead.{n} = {ARRAY} sine(%both.{n})
  %pair.{n} = ({ARRAY}, {ARRAY}) tuple(%both.{n}, {x})
  %left.{n} = {ARRAY} get-tuple-element(%pair.{n}), index=0
  %flat.{n} = f32[64]{{0}} reshape(%left.{n})
  %back.{n} = {ARRAY} reshape(%flat.{n})
  %called.{n} = {ARRAY} call(%back.{n}), to_apply=%square
  %product.{n} = {ARRAY} dot(%called.{n}, {x}), {contracting}, {notes}
  %rows.{n} = f32[8]{{0}} reduce(%product.{n}, %one.{n}), dimensions={{1}}, to_apply=%sum
  %spread.{n} = {ARRAY} broadcast(%rows.{n}), dimensions={{0}}
  %y.{n} = {ARRAY} divide(%product.{n}, %spread.{n})"""


def blocks(first: int, count: int, x: str) -> Iterator[str]:
    """Each feeds the next, and the last is `%y.{first + count - 1}`."""
    for n in range(first, first + count):
        yield block(n, x if n == first else f"%y.{n - 1}")


def chain(size: int) -> Iterator[str]:
    """One computation, in which everything waits for what came before."""
    count = size // BLOCK_SIZE
    yield f"ENTRY %main (x: f32[8,8]) -> f32[8,8] {{\n  %x = {ARRAY} parameter(0)"
    yield from blocks(0, count, "%x")
    yield f"  ROOT %result = {ARRAY} negate(%y.{count - 1})\n}}"


def wide(size: int) -> Iterator[str]:
    """At 400,000: a tuple of 100,000 operands, 130,000 users of `x` and 10,000 computations.

    One instruction has a control edge from each fortieth of the module.
    """
    count, width = size // 40, 10
    for n in range(count):
        yield f"""\
%leaf.{n} (u.{n}: f32[8,8]) -> f32[8,8] {{
  %u.{n} = {ARRAY} parameter(0)
  %k.{n} = f32[] constant({n // 4})
  %ks.{n} = {ARRAY} broadcast(%k.{n}), dimensions={{}}
  %shifted.{n} = {ARRAY} subtract(%u.{n}, %ks.{n})
  %bent.{n} = {ARRAY} cosine(%shifted.{n})
  ROOT %out.{n} = {ARRAY} multiply(%bent.{n}, %u.{n})
}}
"""
    yield f"ENTRY %main {{\n  %x = {ARRAY} parameter(0)"
    opcodes = ["add", "subtract", "multiply", "divide", "maximum", "minimum", "power", "atan2"]
    opcodes += ["add", "multiply"]
    for n in range(count):
        yield block(n, "%x")
        caller = f"call(%y.{n}), to_apply=" if n % 2 else f"fusion(%y.{n}), kind=kLoop, calls="
        yield f"  %z.{n} = {ARRAY} {caller}%leaf.{n}"
        for k, opcode in enumerate(opcodes):
            other = f"%ones.{n}" if k == width - 1 else f"%z.{n}"
            yield f"  %element.{n * width + k} = {ARRAY} {opcode}(%x, {other})"
    elements = ", ".join(f"%element.{k}" for k in range(count * width))
    whole = f"({', '.join([ARRAY] * (count * width))})"
    yield f"  %all = {whole} tuple({elements})\n  %held = {whole} opt-barrier(%all)"
    for n in range(count):
        yield f"  %read.{n} = {ARRAY} get-tuple-element(%held), index={n * width}"
        yield f"  %direct.{n} = {ARRAY} get-tuple-element(%all), index={n * width + 1}"
        yield f"  %end.{n} = {ARRAY} add(%read.{n}, %direct.{n})"
    ends = ", ".join(f"%end.{n}" for n in range(count))
    earlier = ", ".join(f"%element.{n * width + 2}" for n in range(count))
    yield (
        f"  ROOT %result = f32[{8 * count},8]{{1,0}} concatenate({ends}), dimensions={{0}},"
        f" control-predecessors={{{earlier}}}\n}}"
    )


def deep(size: int) -> Iterator[str]:
    """At 400,000: 2,000 levels, in which three calls and a loop take turns."""
    count = 10
    levels = max(size // (count * BLOCK_SIZE), 1)
    for n in range(levels):
        last = f"%y.{(n + 1) * count - 1}"
        yield f"""\
%test.{n} (tested.{n}: (s32[], f32[8,8])) -> pred[] {{
  %tested.{n} = {STATE} parameter(0)
  %done.{n} = s32[] get-tuple-element(%tested.{n}), index=0
  %limit.{n} = s32[] constant(1)
  ROOT %more.{n} = pred[] compare(%done.{n}, %limit.{n}), direction=LT
}}

%level.{n} (state.{n}: (s32[], f32[8,8])) -> (s32[], f32[8,8]) {{
  %state.{n} = {STATE} parameter(0)
  %x.{n} = {ARRAY} get-tuple-element(%state.{n}), index=1"""
        yield from blocks(n * count, count, f"%x.{n}")
        inner = f"call(%start.{n}), to_apply=%level.{n - 1}" if n else f"copy(%start.{n})"
        if n and n % 4 == 0:
            inner = f"while(%start.{n}), condition=%test.{n}, body=%level.{n - 1}"
        yield f"""\
  %zero.{n} = s32[] constant(0)
  %start.{n} = {STATE} tuple(%zero.{n}, {last})
  %inner.{n} = {STATE} {inner}
  %value.{n} = {ARRAY} get-tuple-element(%inner.{n}), index=1
  %count.{n} = s32[] get-tuple-element(%state.{n}), index=0
  %step.{n} = s32[] constant(1)
  %next.{n} = s32[] add(%count.{n}, %step.{n})
  ROOT %new.{n} = {STATE} tuple(%next.{n}, %value.{n})
}}
"""
    yield f"""\
ENTRY %main (x: (s32[], f32[8,8])) -> (s32[], f32[8,8]) {{
  %x = {STATE} parameter(0)
  ROOT %result = {STATE} call(%x), to_apply=%level.{levels - 1}
}}"""


SHAPES: dict[str, Callable[[int], Iterator[str]]] = {"chain": chain, "wide": wide, "deep": deep}


def module_text(shape: str, size: int) -> str:
    """A module of about `size` instructions. The entry's root is `result`."""
    return "\n".join([SHARED, *SHAPES[shape](size), ""])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("size", type=int)
    arguments = parser.parse_args()
    print(module_text(arguments.shape, arguments.size), end="")
