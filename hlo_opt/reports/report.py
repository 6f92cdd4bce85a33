"""What the reports of the Python API share: they print as tables, and show as HTML."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:  # JSON output has no need of rich
    from hlo_opt.reports.terminal import Part


class Report:
    """An API function returns `SomeReport(...).showing(parts)`, with what its command prints."""

    _text = _html = ""

    def showing(self, parts: "Sequence[Part]", width: int | None = None) -> Self:
        """They are rendered now, so a report holds no module, and later edits do not change it."""
        from hlo_opt.reports.notebook import notebook_html
        from hlo_opt.reports.terminal import WIDTH, render

        self._text = render(*parts, to_terminal=False, width=width or WIDTH).removesuffix("\n")
        self._html = notebook_html(parts)
        return self

    def __repr__(self) -> str:
        return self._text or super().__repr__()

    def _repr_html_(self) -> str | None:
        return self._html or None
