"""A column of dates, however a spreadsheet spelt them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta

from dateutil import parser

YEAR_FIRST = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?")
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.](?:\d\d){1,2}")
MONTH_NAMED = re.compile(r"(?i)(\d\d?[ .-]+[a-z]{3,9}|[a-z]{3,9}[ .]+\d\d?)[ .,-]+(\d\d){1,2}")
SERIAL, SERIAL_ZERO = re.compile(r"[3-6]\d{4}"), date(1899, 12, 30)


def is_day_first(cells: Iterable[str]) -> bool | None:
    """None where nothing tells 1/6 from 6/1."""
    found = list(filter(None, map(YEAR_LAST.fullmatch, cells)))
    if any(int(match[3]) > 12 for match in found):
        return False
    return True if any(int(match[1]) > 12 or match[2] == "." for match in found) else None


def iso_dates(cells: set[str], serials: bool) -> dict[str, str]:
    """Each cell that is surely a date, as year-month-day; with `serials`, day numbers too."""
    day_first, dates = is_day_first(cells), {}
    for cell in cells:
        with suppress(ValueError):
            if serials and SERIAL.fullmatch(cell):
                dates[cell] = str(SERIAL_ZERO + timedelta(int(cell)))
            elif YEAR_FIRST.fullmatch(cell) or MONTH_NAMED.fullmatch(cell):
                dates[cell] = str(parser.parse(cell).date())
            elif YEAR_LAST.fullmatch(cell) and day_first is not None:
                dates[cell] = str(parser.parse(cell, dayfirst=day_first).date())
    return dates
