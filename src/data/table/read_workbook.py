"""usage: read_workbook.py FILE MOST_ROWS. Prints its first visible sheet that is not empty as CSV.

On standard error it says which that is, or why there is none.
"""

# mypy: disable-error-code="import-not-found, import-untyped"

import csv
import os
import sys
import warnings
from datetime import datetime, time
from itertools import islice
from pathlib import Path

import openpyxl


def text_of(value: object) -> object:
    return value.date() if isinstance(value, datetime) and value.time() == time() else value


def print_sheet(file: Path, most_rows: int) -> None:
    with file.open("rb") as stream, os.fdopen(sys.stdout.fileno(), "w", encoding="utf-8", newline="") as out:
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs state wrong ones.
            if sheet.sheet_state != "visible" or all(cell is None for row in sheet.values for cell in row):
                continue
            csv.writer(out).writerows(map(text_of, row) for row in islice(sheet.values, most_rows))
            others = ", ".join(repr(other.title) for other in sheets if other is not sheet)
            print(
                f"reading the sheet {sheet.title!r}",
                f", and not {others}" * bool(others),
                sep="",
                end="",
                file=sys.stderr,
            )
            return
    sys.exit("all its sheets are empty")


warnings.simplefilter("ignore")
try:
    print_sheet(Path(sys.argv[1]), int(sys.argv[2]))
except Exception as error:
    sys.exit(f"{error}. It may be damaged, have a password, or be in the older format .xls")
