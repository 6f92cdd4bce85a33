"""From the bytes of a file to the text of a module."""

import io
import json
import re

from hlo_opt.diagnostics import TRUNCATED, HloError, Source, out_of_memory_refused

OPENING_FENCE = r"(\s*)(```+|~~~+)[^\n`]*"


def decode(name: str, data: bytes) -> Source:
    """HLO's strings are bytes, so those that are not text pass through unchanged."""
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape")
        with out_of_memory_refused(name):
            return Source(name, text.read())
    except UnicodeError:
        raise HloError(f"this is not text{TRUNCATED}", source=Source(name, "")) from None


def unfenced(source: Source) -> Source:
    """Without a Markdown fence. Its first line becomes blank, so errors keep their line numbers."""
    opening = re.match(OPENING_FENCE, source.text[:1000])
    if opening is None:
        return source
    inside = source.text[opening.end() :].rstrip().removesuffix(opening[2])
    return source._replace(text=opening[1] + inside)
