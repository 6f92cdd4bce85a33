"""`--list`, and the index of the pages in `--output-dir`."""

import os
from collections.abc import Sequence

from hlo_opt.api.writing import encode, write_files
from hlo_opt.cli.common import writing
from hlo_opt.cli.common.writing import STANDARD_STREAM
from hlo_opt.cli.opt.settings import Settings
from hlo_opt.diagnostics import Source, warn
from hlo_opt.passes.framework.analyses import Analyses
from hlo_opt.reports.overview import Row, overview_table, row_of
from hlo_opt.reports.view import View

_INDEX = "index.html"


def row_for(analyses: Analyses, settings: Settings, place: str) -> Row:
    folder = os.path.join(settings.output_dir or "", "")
    pages = [path for kind, path in settings.emits if kind == "html" and path.startswith(folder)]
    page = os.path.relpath(pages[0], folder) if pages and settings.has_index else None
    return row_of(analyses, place, page)


def write_overview(
    rows: Sequence[Row], failures: int, has_folder: bool, settings: Settings
) -> dict[str, list[bytes]]:
    """Returns the list if it is for a file, which is written only with all the other output."""
    if settings.output_dir and settings.has_index and (has_folder or len(rows) + failures > 1):
        _write_index(os.path.join(settings.output_dir, _INDEX), rows, failures)
    path = settings.list_path
    if path is None:
        return {}
    view = View(
        top=settings.top, to_terminal=path == STANDARD_STREAM and writing.stdout_is_terminal()
    )
    text = encode(overview_table(rows, view))
    if path != STANDARD_STREAM:
        return {path: [text]}
    writing.write_stdout(text)
    return {}


def _write_index(path: str, rows: Sequence[Row], failures: int) -> None:
    from hlo_opt.api.files import read_bytes
    from hlo_opt.reports.html.index import INDEX_MARK, index_page

    if os.path.isfile(path) and INDEX_MARK.encode() not in read_bytes(path):
        warn("no index is written, since this file is another page", source=Source(path, ""))
    elif any(row.page for row in rows):
        write_files({path: encode(index_page(rows, failures))})
