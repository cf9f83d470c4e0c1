"""Write results as CSV, Markdown or LaTeX. In each of them, the user's text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pixelpg.errors import printable
from pixelpg.evaluation.reports import number
from pixelpg.storage.files import write_atomically

SUFFIXES = ".csv", ".md", ".tex"
_TEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    **{sign: "\\" + sign for sign in "&%$#_{}"},
}


def write_table(path: Path, rows: Sequence[Mapping[str, Any]], protocol: Mapping[str, Any]) -> None:
    """The protocol becomes more columns of a CSV file, and a note beneath the other tables."""
    kind = path.suffix.lower()
    rows = [{**row, **protocol} for row in rows] if kind == ".csv" else rows
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    numeric = [not isinstance(cell, str) for cell in cells[1]]
    note = "; ".join(f"{name}: {value}" for name, value in protocol.items())
    text = io.StringIO()
    if kind == ".csv":
        csv.writer(text).writerows(map(_for_csv, row) for row in cells)
    elif kind == ".md":
        lines = [f"| {' | '.join(map(_for_markdown, row))} |" for row in cells]
        rule = "|" + "".join("---:|" if each else "---|" for each in numeric)
        print(lines[0], rule, *lines[1:], "", _for_markdown(note), sep="\n", file=text)
    else:
        lines = [" & ".join(map(_for_tex, row)) + r" \\" for row in cells]
        start = rf"\begin{{tabular}}{{{''.join('lr'[each] for each in numeric)}}}"
        body = r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"
        print(f"% {printable(note)}", start, *body, r"\end{tabular}", sep="\n", file=text)
    write_atomically(path, text.getvalue().encode())


def _for_csv(cell: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


def _for_markdown(cell: Any) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", _text(cell))


def _for_tex(cell: Any) -> str:
    if not isinstance(cell, str):
        return _text(cell).replace("-", "$-$")
    text = "".join(_TEX.get(sign, sign) for sign in _text(cell))
    # A row's first bracket or star would be an option of the row before. Two dashes would join.
    return re.sub(r"^\s*[\[*]|-(?=-)", r"{\g<0>}", text)


def _text(cell: Any) -> str:
    return "" if cell is None else number(cell) if isinstance(cell, float) else printable(cell)
