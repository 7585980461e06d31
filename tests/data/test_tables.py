"""Tables as people and instruments save them. Each gives the clean result, or says why not."""

import numpy as np
import pandas as pd
import pytest

from odin_fast import read

AXIS = 400.5 + 2.25 * np.arange(12)
VALUES = (
    50 * np.exp(-(((AXIS - 412) / 6) ** 2)) * np.linspace(1, 1.3, 7)[:, None]
    + np.random.default_rng(0).normal(3, 2, (7, 12))
).round(2)
NAMES = [f"s{i}" for i in range(7)]
TIMES = [0, 5.5, 11.25, 17, 22.5, 28, 33.75]
ROWS = [AXIS.tolist(), *VALUES.tolist()]
COLUMNS = np.c_[AXIS, VALUES.T].tolist()


def beside(*columns, table=ROWS):
    return [[*extra, *row] for *extra, row in zip(*columns, table, strict=True)]


TABLES = {
    "axis-header": ROWS,
    "ids": beside(["id", *NAMES]),
    "time-under-an-empty-corner": beside(["", *TIMES]),
    "zero-in-the-corner": beside([0, *TIMES]),
    "id-time-class": beside(["Sample", *NAMES], ["t (s)", *TIMES], ["kind", *"1212121"]),
    "class-at-the-end": [[*row, c] for row, c in zip(ROWS, ["kind", *"1212121"], strict=True)],
    "no-corner-cell": [ROWS[0], *beside(NAMES, table=ROWS[1:])],
    "no-corner-cell-above-row-numbers": [ROWS[0], *beside(range(1, 8), table=ROWS[1:])],
    "units-in-the-header": [[f"{a}nm" for a in AXIS], *ROWS[1:]],
    "prefixed-header": beside(
        ["moisture", *TIMES[::-1]], table=[[f"X{a}" for a in AXIS], *ROWS[1:]]
    ),
    "totals": beside(["id", *NAMES, "Total"], table=[*ROWS, VALUES.sum(0).tolist()]),
    "unit-row": [ROWS[0], ["cts"] * 12, *ROWS[1:]],
    "ids-and-a-unit-row": beside(["id", "", *NAMES], table=[ROWS[0], ["cts"] * 12, *ROWS[1:]]),
    "bare-columns": COLUMNS,
    "named-columns": [["Wavelength", *NAMES], *COLUMNS],
    "columns-under-an-empty-corner": [["", *NAMES], *COLUMNS],
    "columns-with-units": [["X-Axis", *NAMES], ["nm", *["cts"] * 7], *COLUMNS],
    "an-axis-before-each-spectrum": [
        ["Wavelength (nm)", "Abs"] * 7,
        *([cell for value in row[1:] for cell in (row[0], value)] for row in COLUMNS),
    ],
    "the-axis-in-two-units": [
        ["nm", "cm-1", *NAMES],
        *([r[0], 1e7 / r[0], *r[1:]] for r in COLUMNS),
    ],
    "columns-named-by-time": [["wl", *TIMES], *COLUMNS],
    "columns-after-an-index": beside(["pixel", *range(12)], table=[["nm", *NAMES], *COLUMNS]),
}


def text_of(table, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in table)


def german(table):
    return text_of(table, ";").replace(".", ",")


SPELLINGS = {
    "clean": text_of,
    "tabs": lambda table: text_of(table, "\t"),
    "semicolons-and-decimal-commas": german,
    "spaces-after-commas": lambda table: text_of(table, ", "),
    "quoted": lambda table: text_of([[f'"{cell}"' for cell in row] for row in table]),
    "bom-and-crlf": lambda table: "\ufeff" + text_of(table).replace("\n", "\r\n"),
    "trailing-separators": lambda table: text_of(table).replace("\n", ",,\n"),
    "blank-rows": lambda table: "\n" + text_of(table).replace("\n", "\n\n,,,\n"),
    "empty-first-column": lambda table: text_of([["", *row] for row in table]),
    "preamble-and-footer": lambda table: (
        f"Run 12\nExposure,0.5\n-1\n350.00\n\n{text_of(table)}End of data\n"
    ),
}


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / "table.csv", **options)

    return load


def assert_clean(spectra, values=VALUES, axis=AXIS):
    np.testing.assert_array_equal(spectra.values, values)
    np.testing.assert_array_equal(spectra.axis, axis)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_layout_in_every_spelling(table, spell, load):
    assert_clean(load(spell(table)))


@pytest.mark.parametrize("name", ["id-time-class", "unit-row", "columns-with-units"])
def test_spreadsheets(name, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame([["Notes on the run"]]).to_excel(
            book, sheet_name="notes", header=False, index=False
        )
        frame = pd.DataFrame(TABLES[name])
        frame.to_excel(book, sheet_name="data", header=False, index=False, startrow=2, startcol=1)
    assert_clean(read(tmp_path / "book.xlsx"))
    with pd.ExcelWriter(tmp_path / "book.xlsx", mode="a") as book:
        pd.DataFrame(VALUES).to_excel(book, sheet_name="more")
    with pytest.raises(ValueError, match=r"key=.*'data', 'more'"):
        read(tmp_path / "book.xlsx")
    assert_clean(read(tmp_path / "book.xlsx", key="more"), axis=None)


def test_labels_stay_with_their_rows(load):
    labels = load(text_of(TABLES["id-time-class"])).labels
    assert {name: column[1] for name, column in labels.items()} == {
        "Sample": "s1",
        "t (s)": "5.5",
        "kind": "2",
    }
    assert load(text_of(TABLES["named-columns"])).labels["name"].tolist() == NAMES


def test_tables_without_an_axis(load):
    assert_clean(load(text_of(ROWS[1:], "  ")), axis=None)
    assert_clean(load(pd.DataFrame(VALUES).to_csv()), axis=None)
    assert_clean(load(pd.DataFrame(VALUES).to_csv(index=False)), axis=None)
    assert_clean(
        load(text_of(beside(["time", *TIMES], table=[list("abcdefghijkl"), *ROWS[1:]]))), axis=None
    )
    assert_clean(load(text_of(VALUES.T.tolist()), layout="columns"), axis=None)


def test_an_axis_that_steps_back_where_detectors_overlap(load):
    axis = np.r_[np.arange(400.0, 700, 10), np.arange(685.0, 1300, 10)]
    values = np.random.default_rng(0).random((5, len(axis)))
    assert_clean(load(text_of([axis.tolist(), *values.tolist()])), values, axis)


def test_one_spectrum_a_file_in_natural_order(tmp_path):
    for number, spectrum in zip([1, 2, 3, 10, 11, 20, 100], VALUES, strict=True):
        body = text_of(np.c_[AXIS, spectrum].tolist(), "\t").replace(".", ",")
        (tmp_path / f"scan{number}.txt").write_text(
            f"Date: 1 Aug\n181\n1 0 0\n>>Begin<<\n{body}>>End<<\n"
        )
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    (tmp_path / "photo.png").write_bytes(b"\0")
    spectra = read(tmp_path)
    assert_clean(spectra)
    assert spectra.labels["file"][3] == "scan10.txt"
    (tmp_path / "scan7.txt").write_text(text_of(np.c_[AXIS + 1, VALUES[0]].tolist()))
    with pytest.raises(ValueError, match=r"scan7\.txt has another axis"):
        read(tmp_path)


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "#DIV/0!", "1.2.3", "1_0"])
@pytest.mark.parametrize(("row", "channel"), [(0, 0), (3, 5), (6, 11)])
@pytest.mark.parametrize("layout", ["axis-header", "ids", "named-columns"])
def test_a_bad_cell_is_located_or_dropped(cell, row, channel, layout, load):
    table = [list(line) for line in TABLES[layout]]
    line, column = (channel, row) if layout == "named-columns" else (row, channel)
    table[line + 1][column + (layout != "axis-header")] = cell
    with pytest.raises(ValueError, match=rf"line {line + 2}, .*row {row}, channel {channel}\b"):
        load(text_of(table))
    with pytest.warns(UserWarning, match="left out 1 of 7"):
        spectra = load(text_of(table), drop_bad_rows=True)
    assert_clean(spectra, np.delete(VALUES, row, 0))
    assert row not in spectra.labels["row"]


def test_a_last_row_that_was_cut_short_is_no_footer(load):
    with pytest.raises(ValueError, match="line 9, column 3 is empty"):
        load(text_of([*ROWS, [1.5, 2.5]]))


@pytest.mark.parametrize("first", [0, 1])
def test_a_row_with_a_cell_too_many_is_refused(first, load):
    with pytest.raises(ValueError, match=f"line {5 - first}, column 13 has a number"):
        load(text_of([*ROWS[first:4], [1, *ROWS[4]], *ROWS[5:]]))


@pytest.mark.parametrize("heading", ["", "NaN", "#REF!", "about 400.5"])
@pytest.mark.parametrize("channel", [0, 5, 11])
@pytest.mark.parametrize("layout", ["ids", "named-columns"])
def test_a_broken_axis_entry_does_not_turn_a_channel_into_a_label(heading, channel, layout, load):
    table = [list(line) for line in TABLES[layout]]
    row, column = (0, channel + 1) if layout == "ids" else (channel + 1, 0)
    table[row][column] = heading
    with pytest.raises(ValueError, match="no position on the axis"):
        load(text_of(table))


def test_a_spreadsheet_error_is_a_bad_cell(tmp_path):
    frame = pd.DataFrame(VALUES, columns=AXIS, dtype=object)
    frame.iloc[2, 3] = "#DIV/0!"
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    with pytest.raises(ValueError, match="row 2, channel 3"):
        read(tmp_path / "book.xlsx")


@pytest.mark.parametrize("cell", ["NA", ""])
@pytest.mark.parametrize("row", [0, 6])
@pytest.mark.parametrize("top", [ROWS[0], list("abcdefghijkl")])
def test_a_spectrum_with_nothing_left_is_no_unit_row_or_footer(cell, row, top, load):
    table = beside(["id", *NAMES], table=[top, *ROWS[1:]])
    table[row + 1][1:] = [cell] * 12
    with pytest.raises(ValueError, match=f"row {row}, channel 0"):
        load(text_of(table))


def test_one_spectrum_under_a_preamble_of_pairs_or_on_its_own(load):
    pairs = [["Sample", "quartz"], ["Integration time", 100], *np.c_[AXIS, VALUES[0]].tolist()]
    assert_clean(load(text_of(pairs)), VALUES[:1])
    assert_clean(load(german(VALUES[:1].T.tolist()), decimal=","), VALUES[:1], None)


RISING = np.cumsum(np.abs(VALUES) + 1, axis=1).round(2)


@pytest.mark.parametrize(
    ("text", "option", "values"),
    [
        (text_of(beside(["", *np.add(TIMES, 243)])), {"layout": "rows"}, VALUES),
        (
            text_of(beside(np.add(TIMES, 243), table=ROWS[1:])),
            {"labels": [0], "layout": "rows"},
            VALUES,
        ),
        (
            text_of(beside([1, 2.5, 4, 90, 92, 93, 95], table=ROWS[1:])),
            {"labels": [0], "layout": "rows"},
            VALUES,
        ),
        (text_of(RISING.tolist()), {"header": False}, RISING),
        (
            "1,234;5,678;2,000\n4,321;1,765;3,000\n",
            {"decimal": "."},
            [[1234, 5678, 2000], [4321, 1765, 3000]],
        ),
        (f"20 °C\n{text_of(ROWS)}".encode("cp1252"), {"encoding": "cp1252"}, VALUES),
        (text_of(ROWS).encode("utf-16"), {"encoding": "utf-16"}, VALUES),
    ],
    ids=[
        "two-axes",
        "bare-times",
        "times-with-a-gap",
        "rising-spectra",
        "thousands",
        "cp1252",
        "utf-16",
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(text, option, values, load):
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        load(text)
    np.testing.assert_array_equal(load(text, **option).values, values)


def test_thousands_separators_beside_decimals(load):
    for text in ('"1,234.5",7.5,9\n3,"2,000",1\n', "1.234,5;7,5;9\n3;2.000;1\n"):
        assert load(text, header=False).values.tolist() == [[1234.5, 7.5, 9], [3, 2000, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("only,words\nin,here\n", "no table of numbers"),
        (text_of(row[::-1] for row in TABLES["named-columns"]), "last column"),
        (b"\x00K\x00\x0b/\x02", "vendor format"),
        (
            text_of(
                [
                    [t, a, v]
                    for t, row in zip(TIMES, VALUES, strict=True)
                    for a, v in zip(AXIS, row, strict=True)
                ]
            ),
            "long table",
        ),
    ],
    ids=["empty", "words", "axis-last", "binary", "long-form"],
)
def test_what_cannot_be_read(text, cause, load):
    with pytest.raises(ValueError, match=f"table.csv: .*{cause}"):
        load(text)
