"""Excel workbooks."""

import zipfile
from pathlib import Path

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading import tables
from odin_fast.io.reading.numbers import as_cell, decimal_mark, numerals
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_room
from odin_fast.io.reading.tables.cells import Cells
from odin_fast.io.reading.tables.crop import crop
from odin_fast.rows.spectra import Spectra

SUFFIXES = (".xlsx", ".xlsm")


def read(path: Path, options: Options) -> Spectra:
    sheets = {name: rows[options.skip_rows :] for name, rows in sheets_of(path).items()}
    found = [name for name, rows in sheets.items() if any(len(numerals(row)) > 1 for row in rows)]
    if options.key in sheets:  # or else it names a column
        found, options = [options.key], options._replace(key=None)
    if len(found) != 1:
        raise OptionError(
            "choose a sheet of numbers with ", Option("key"), f"; the sheets are {list(sheets)}"
        )
    rows = sheets[found[0]]
    cells = Cells(rows, options.decimal or decimal_mark(rows), options.skip_rows)
    return tables.interpret(*crop(cells), options)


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
