"""Excel workbooks."""

import zipfile
from pathlib import Path

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import tables
from odin_fast.io.reading.numbers import as_cell, decimal_mark
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.io.reading.tables import cells
from odin_fast.rows.spectra import Spectra

SUFFIXES = (".xlsx", ".xlsm")


def read(path: Path, options: Options) -> Spectra:
    sheets, found = sheets_of(path), {}
    # With one sheet, a key that does not name it may name a long table's signal.
    is_sheet_named = options.key in sheets or (options.key is not None and len(sheets) > 1)
    for name, whole in sheets.items():
        if not is_sheet_named or options.key == name:
            rows = whole[options.skip_rows :]
            lines = cells.parse(
                rows, options.decimal or decimal_mark(rows[:200]), options.skip_rows
            )
            if any(line.is_number.sum() > 1 for line in lines):
                found[name] = lines
    if len(found) != 1:
        raise OptionError(
            "choose a sheet of numbers with ", Option("key"), f"; the sheets are {list(sheets)}"
        )
    (lines,) = found.values()
    return tables.interpret(lines, options._replace(key=None) if is_sheet_named else options)


def sheets_of(path: Path) -> dict[str, list[list[str]]]:
    import pandas as pd

    try:
        with zipfile.ZipFile(path) as package:
            require_room("this spreadsheet", sum(m.file_size for m in package.infolist()), 2**28)
        with pd.ExcelFile(path, engine="openpyxl") as book:
            for sheet in book.book.worksheets:
                size = 8 * (sheet.max_row or 0) * (sheet.max_column or 0)
                require_room("this sheet", size, 2**31)
            sheets = pd.read_excel(book, None, header=None, dtype=object, na_filter=False)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"this is not a whole xlsx file ({error})") from error
    return {
        name: [list(map(as_cell, row)) for row in frame.to_numpy(na_value="#ERROR").tolist()]
        for name, frame in sheets.items()
    }
