"""A text file with one box on a line, as typed by hand or saved by a spreadsheet."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ssd_deploy.boxes.rows import (
    ORDER,
    Classes,
    box_columns,
    from_numbers,
    from_record,
    is_number,
    merged,
    plain_title,
    words_in,
)
from ssd_deploy.errors import InputError

DELIMITERS = "\t;,|"  # in order of preference: beside a tab or semicolon, a comma may be a decimal mark
DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d+)$")
THOUSANDS_COMMA = re.compile(r"[1-9]\d?,\d{3}")
COORDINATE_TITLE = re.compile(r"[xy].{0,6}$|.{0,6}[xy]\d?$|[wh]$|width|height|row|col")


@dataclass
class Header:
    titles: list[str]
    columns: tuple[str, ...]  # the titles that make a box
    delimiter: str


def parse_table(text: str, name: str) -> Classes:
    """Each line is a header, a row under that header, bare numbers, or a title above all of these."""
    parts: list[Classes] = []
    header = None
    for number, line in filled_lines(text):
        try:
            delimiter = header.delimiter if header else delimiter_of(line)
            cells = cells_of(line, delimiter)
            titles, words = [plain_title(cell) for cell in cells], words_in(" ".join(cells))
            if columns := box_columns(titles):
                header = Header(titles, columns, delimiter)
            elif header:
                row = _row_under(header, cells, name)
                parts += [] if _is_total(row, parts) else [row]
            elif all(map(is_number, words)):
                parts.append(from_numbers(words, name))
            elif parts or _is_mistyped_box(words) or _is_unknown_header(titles):
                raise InputError(f"expected four numbers, or a header with {ORDER} and perhaps class.")
        except (InputError, csv.Error) as error:
            raise InputError(f"line {number} ('{line.strip()[:60]}'): {error}") from error
    return merged(parts)


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        if words_in(line) and not line.lstrip().startswith("#"):
            yield number, line


def delimiter_of(line: str) -> str:
    return next((mark for mark in DELIMITERS if mark in line.strip()), " ")


def cells_of(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    # In "1,2,30,40; 5,6,70,80" the commas separate; in "1,5; 2; 30; 40" they cannot.
    has_decimal_commas = delimiter in "\t;" and all(cell.count(",") <= 1 for cell in cells)
    with_commas = [cell for cell in cells if DECIMAL_COMMA.match(cell)]
    if delimiter == "\t" and with_commas and all(map(THOUSANDS_COMMA.fullmatch, with_commas)):
        raise InputError(f"the comma in {with_commas[0]} may mark thousands or decimals. Write it without one.")
    return [DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in cells] if has_decimal_commas else cells


def _row_under(header: Header, cells: list[str], name: str) -> Classes:
    record = dict(zip(header.titles, cells, strict=False))
    if not set(header.columns) <= set(record):
        raise InputError("it has fewer cells than the header.")
    if any(cells[len(header.titles) :]):
        raise InputError("it has more cells than the header.")
    return from_record(record, header.columns, name)


def _is_total(row: Classes, above: list[Classes]) -> bool:
    """A spreadsheet's row of sums."""
    ((name, box),) = row.items()
    if plain_title(name) not in ("total", "totals", "sum") or len(above) < 2:
        return False
    return np.allclose(box, np.concatenate(list(merged(above).values())).sum(0), atol=1)


def _is_mistyped_box(words: list[str]) -> bool:
    return sum(map(is_number, words)) > 2


def _is_unknown_header(titles: list[str]) -> bool:
    """Unknown column names may mean another order, so they are not passed over as a title."""
    return sum(bool(COORDINATE_TITLE.match(title)) for title in titles) >= 2
