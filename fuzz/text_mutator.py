"""Changes text a token, a bracket or an attribute at a time, so that most of it still parses."""

import re
from random import Random

from hlo_opt.ir.element_types import ELEMENT_TYPES
from hlo_opt.ir.opcodes import OPCODES

_NUMBERS = [0, 1, 2, 3, 4, 8, -1, -2, 100, 65536, 2**31, 2**32, 2**63 - 1, 2**63, 2**64, -(2**63)]
_SCRAPS = [
    *"\n\t,(){}[]\"'%#=/\\*-.?:x_ \0é",
    *("/* , */", "// ", "<=", "{}", "()", "[]", '""', "{...}", "ROOT ", "ENTRY ", "-start"),
    *("-done", "#0", "nan", "-inf", "-0", "1e99", "0.5", "true", "token[]", "T(1,0)", "```"),
]
# The kinds of piece that may stand for one another.
_PIECES = [
    r"-?\b[0-9]+\b",
    r"[%A-Za-z_][-.\w]*",
    r"\b[a-z]\w*\[[^\]]*\](?:\{[^}]*\})?",
    r"[-a-z]+(?=\()",
    r"\{[^{}]*\}|\([^()]*\)|\[[^\[\]]*\]",
    r'"[^"]*"',
    r", [-\w]+=(?:(?!, [-\w]+=).)*",
    r"\b\w+=(?:[^\s,{}]+|\{[^{}]*\})",
    r".*\n",
    r"\W",
]
_WORDS = {
    _PIECES[0]: [*map(str, _NUMBERS)],
    _PIECES[1]: [*ELEMENT_TYPES],
    _PIECES[3]: [*OPCODES],
}


def mutate(text: str, donor: str, random: Random) -> str:
    """Drop, repeat or replace one piece. `donor` is another module to take pieces from."""
    kind = random.choice(_PIECES)
    places = [piece.span() for piece in re.finditer(kind, text)]
    start, end = random.choice(places or [(0, 0)])
    old = text[start:end]
    other = random.choice(re.findall(kind, random.choice([text, donor])) or [""])
    word, scrap = random.choice(_WORDS.get(kind, [other])), random.choice(_SCRAPS)
    choices = ["", other, word, word, old + other, f"{old},{word}", scrap, old + scrap, old * 100]
    return text[:start] + random.choice(choices) + text[end:]
