"""What the `transform_*` files share: from Lark's tokens to numbers and lists."""

import re
from typing import Any

from lark import Token

from hlo_opt.diagnostics import HloError
from hlo_opt.ir.shapes import Ints

Children = list[Any]


def integer(token: Token, word: str = "") -> int:
    """The integer that `token` is, or that `word` within it is."""
    word = word or token
    if not word.removeprefix("-").isdecimal():
        raise HloError(f"expected an integer, found '{word}'", token.start_pos)
    if len(word) > 18 and (len(word) > 21 or not -(2**63) <= int(word) < 2**64):
        raise HloError("this integer does not fit in 64 bits", token.start_pos)
    return int(word)


def list_items(text: str, separator: str = ",") -> list[str]:
    """The items of a token that is a list, without the comments among them."""
    text = without_comments(text)
    inside = text[1:-1] if text.startswith(("[", "(")) else text
    return [item.strip() for item in inside.split(separator)] if inside.strip() else []


def without_comments(text: str) -> str:
    return re.sub(r"/\*[\s\S]*?\*/|//[^\r\n]*", " ", text) if "/" in text else text


def integers(token: Token | None, separator: str = ",") -> Ints:
    return tuple([integer(token, word) for word in list_items(token, separator)]) if token else ()


def only_child(_: object, children: Children) -> Any:
    return children[0]


def all_children(_: object, children: Children) -> tuple[Any, ...]:
    return tuple(children)
