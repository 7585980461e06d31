"""Tables as people and instruments save them. Each gives the clean result, or says why not."""

import gzip

import numpy as np
import pandas as pd
import pytest

from odin_fast import read
from odin_fast.io.reading.variables import own_variables

AXIS = 400.5 + 2.25 * np.arange(12)
VALUES = (
    50 * np.exp(-(((AXIS - 412) / 6) ** 2)) * np.linspace(1, 1.3, 7)[:, None]
    + np.random.default_rng(0).normal(3, 2, (7, 12))
).round(2)
NAMES = [f"s{i}" for i in range(7)]
TIMES = [0, 5.5, 11.25, 17, 22.5, 28, 33.75]
ROWS = [AXIS.tolist(), *VALUES.tolist()]
COLUMNS = np.c_[AXIS, VALUES.T].tolist()
POINTS = [
    [name, *point]
    for name, row in zip(NAMES, ROWS[1:], strict=True)
    for point in zip(ROWS[0], row, strict=True)
]


def beside(*columns, table=ROWS):
    return [[*extra, *row] for *extra, row in zip(*columns, table, strict=True)]


TABLES = {
    "axis-header": ROWS,
    "ids": beside(["id", *NAMES]),
    "time-under-an-empty-corner": beside(["", *TIMES]),
    "zero-in-the-corner": beside([0, *TIMES]),
    "zero-above-measurements": beside([0, *np.take(TIMES, [3, 1, 6, 2, 5, 0, 4])]),
    "zero-above-the-axis": [[0, *range(1, 8)], *COLUMNS],
    "two-zeros-above-the-axis": [[0, *TIMES], *COLUMNS],
    "a-count-in-the-corner": beside([12, *TIMES]),
    "nan-in-the-corner": beside(["NaN", *TIMES]),
    "column-numbers-above-the-axis": beside(["", *range(8)], table=[range(12), *ROWS]),
    "an-axis-called-index": beside(["", *range(12)], table=[["index", *NAMES], *COLUMNS]),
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
    "a-pixel-number-after-the-axis": [
        ["nm", "px", *NAMES],
        *([r[0], i, *r[1:]] for i, r in enumerate(COLUMNS)),
    ],
    "named-pairs": [
        [cell for name in NAMES for cell in (name, "")],
        ["Wavelength (nm)", "Abs"] * 7,
        *([cell for value in row[1:] for cell in (row[0], value)] for row in COLUMNS),
    ],
    "two-axis-rows": beside(
        ["ID/nm", "ID/cm-1", *NAMES], table=[ROWS[0], (1e7 / AXIS).round().tolist(), *ROWS[1:]]
    ),
    "a-second-axis-row-with-no-name": [ROWS[0], (1239.84 / AXIS).tolist(), *ROWS[1:]],
    "three-heading-rows": [
        ["kind", *ROWS[0]],
        ["d", *"c" * 12],
        ["class"],
        *beside("abababa", table=ROWS[1:]),
    ],
    "two-files-joined": [
        *beside(["id", *NAMES])[:4],
        ["id", *ROWS[0]],
        *beside(["id", *NAMES])[4:],
    ],
    "long": [["sample", "Wavelength", "counts"], *POINTS],
    "long-with-no-headings": [[TIMES[NAMES.index(name)], *point] for name, *point in POINTS],
    "long-and-sorted-by-the-axis": [
        ["id", "variable", "value"],
        *sorted(POINTS, key=lambda p: p[1]),
    ],
    "long-with-bookkeeping": [
        ["Wavelength", "Intensity", "Frame", "ROI", "Row", "Column"],
        *([a, v, NAMES.index(name) + 1, 1, 0, i % 12] for i, (name, a, v) in enumerate(POINTS)),
    ],
    "long-beside-another-column-in-nm": [
        ["gap_nm", "wavelength", "R"],
        *([TIMES[int(n[1])], a, v] for n, a, v in POINTS),
    ],
    "long-with-each-name-once": [
        ["id", "nm", "y"],
        *([n * (i % 12 == 0), a, v] for i, (n, a, v) in enumerate(POINTS)),
    ],
    "up-and-down": [
        point
        for i, row in enumerate(ROWS[1:])
        for point in list(zip(ROWS[0], row, strict=True))[:: (-1) ** i]
    ],
    "a-concentration-in-ppm": beside(["CO2 (ppm)", *TIMES]),
    "a-standard-comes-last": beside(["id", *NAMES[:6], "std"]),
    "summaries": beside(["id", *NAMES, "Mean", "SD"], table=[*ROWS, *ROWS[1:3]]),
    "two-rows-of-labels": [
        ["Sample", *NAMES],
        ["Temp", *TIMES[::-1]],
        ["Conc", *"1212121"],
        *COLUMNS,
    ],
    "the-axis-among-the-spectra": [
        [b, c, a, *rest] for a, b, c, *rest in [["wavelength", *NAMES], *COLUMNS]
    ],
    "an-unnamed-axis-after-an-index": beside(["", *range(12)], table=[["x", *NAMES], *COLUMNS]),
    "stacked-blocks": [
        line
        for name, row in zip(NAMES, ROWS[1:], strict=True)
        for line in (["[Header]"], ["Title", name], ["[Data]"], *zip(ROWS[0], row, strict=True))
    ],
    "a-column-of-remarks": [[*row, "ok"] for row in [["wl", *NAMES], *COLUMNS]],
    "the-axis-last": [row[1:] + row[:1] for row in [["wl", *NAMES], *COLUMNS]],
    "the-axis-last-with-no-name": [row[1:] + row[:1] for row in COLUMNS],
    "ids-that-count-and-a-text": beside(["key", *range(811, 818)], ["tree", *"abababa"]),
    "a-sorted-concentration-comes-last": [
        [*row, c] for row, c in zip(ROWS, ["ppm", *TIMES], strict=True)
    ],
    "a-line-scan": beside(["x", *np.add(TIMES, 5)], ["y", *[2] * 7]),
    "notes-under-numbers": [["Sample", *TIMES[::-1]], ["nm"], ["Scaled by 2"], *COLUMNS],
    "notes-under-names": [["wl", *NAMES], ["Scaled by 2"], *COLUMNS],
    "lists-of-numbers-around": [
        ["gain", *range(1, 30)],
        ["heat=", *TIMES],
        ["Data"],
        *COLUMNS,
        ["End"],
        ["binning", 1, 1, 4, 4],
    ],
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


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_layout_in_every_spelling(table, load):
    for spell in SPELLINGS.values():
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
    for table, label in ("named-columns", "name"), ("named-pairs", "name"), ("long", "sample"):
        assert load(text_of(TABLES[table])).labels[label].tolist() == NAMES
    assert "".join(load(text_of(TABLES["three-heading-rows"])).labels["kind"]) == "abababa"


@pytest.mark.parametrize(
    ("table", "unit"),
    [
        ("units-in-the-header", "nm"),
        ("columns-with-units", "nm"),
        ("two-axis-rows", "nm"),
        ("ids", None),
    ],
)
def test_the_axis_keeps_its_unit(table, unit, load):
    assert load(text_of(TABLES[table])).axis_unit == unit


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
        (text_of([np.subtract(TIMES, 5.5).tolist(), *COLUMNS], " "), {"layout": "columns"}, VALUES),
        (text_of([["id", "nm", "A", "B"], *([*p, -p[2]] for p in POINTS)]), {"key": "B"}, -VALUES),
        (
            text_of([int(n[1]) + 1, a, v] for n, a, v in sorted(POINTS, key=lambda p: p[1])),
            {"labels": [0]},
            VALUES,
        ),
        (
            "1,234;5,678;2,000\n4,321;1,765;3,000\n",
            {"decimal": "."},
            [[1234, 5678, 2000], [4321, 1765, 3000]],
        ),
    ],
    ids=[
        "two-axes",
        "bare-times",
        "times-with-a-gap",
        "rising-spectra",
        "no-corner-above-the-axis",
        "two-signals",
        "a-long-table-with-two-axes",
        "thousands",
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(text, option, values, load):
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        load(text)
    np.testing.assert_array_equal(load(text, **option).values, values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["5 µm", "20 °C", "Müller", "2 ‰"])
def test_text_as_windows_saves_it(name, encoding, load):
    text = f"id,400,410,420\r\n{name},3,9,5\r\n"
    assert load(text.encode(encoding)).labels["id"].tolist() == [name]


def test_an_encoding_that_is_given_is_used_or_is_an_error(load):
    data = "id,400,410,420\nщит,3,9,5\n".encode("cp1251")
    assert load(data, encoding="cp1251").labels["id"].tolist() == ["щит"]
    for encoding in ("utf-8", "klingon"):
        with pytest.raises(ValueError, match=f"table.csv: .*encoding='{encoding}'"):
            load(data, encoding=encoding)


def test_thousands_separators_beside_decimals(load):
    for text in ('"1,234.5",7.5,9\n3,"2,000",1\n', "1.234,5;7,5;9\n3;2.000;1\n"):
        assert load(text, header=False).values.tolist() == [[1234.5, 7.5, 9], [3, 2000, 1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("only,words\nin,here\n", "no table of numbers"),
        (b"\x00K\x00\x0b/\x02", "vendor format"),
    ],
    ids=["empty", "words", "binary"],
)
def test_what_cannot_be_read(text, cause, load):
    with pytest.raises(ValueError, match=f"table.csv: .*{cause}"):
        load(text)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ([["id", "nm", "y"], *POINTS[:30], *POINTS[31:]], "do not share one axis: .*'414.0'"),
        ([["id", "nm", "y"], *([n, a + int(n[1]) / 9, v] for n, a, v in POINTS)], "not share one"),
        (
            [[a + i // 100 / 9, i * i % 311] for i, a in enumerate([*range(500, 600)] * 2)],
            "starts again",
        ),
        ([*beside(["id", *NAMES]), ["id", *(AXIS + 1)], ["s7", *ROWS[1]]], "starts another axis"),
        ([["id", "nm", "y"], *POINTS[:6], *POINTS[18:]], "not every 'id' has every position"),
    ],
    ids=["a-point-missing", "long", "stacked", "joined", "two-halves"],
)
def test_spectra_on_different_axes_are_never_joined(table, cause, load):
    with pytest.raises(ValueError, match=cause):
        load(text_of(table))


def test_a_gzipped_map_in_any_order_keeps_its_positions(tmp_path):
    lines = [[int(name[1]) % 3, int(name[1]) // 3, a, v] for name, a, v in POINTS]
    shuffled = np.random.default_rng(0).permutation(lines[12:]).tolist()
    text = "#X\t\t#Y\t\t#Wave\t\t#Intensity\n" + text_of([*lines[:12], *shuffled], "\t")
    (tmp_path / "map.txt.gz").write_bytes(gzip.compress(text.encode()))
    spectra = read(tmp_path / "map.txt.gz")
    assert_clean(spectra, VALUES[(spectra.positions @ [1, 3]).astype(int)])
    (tmp_path / "map.txt.gz").write_bytes(gzip.compress(text.encode())[:-20])
    with pytest.raises(ValueError, match="not a whole gzip"):
        read(tmp_path / "map.txt.gz")


def test_one_frame_of_a_long_table_is_one_spectrum_but_a_blank_stays(load):
    assert_clean(load(text_of(TABLES["long-with-bookkeeping"][:13])), VALUES[:1])
    assert len(load(text_of([["nm", *NAMES, "blank"], *([*row, 0] for row in COLUMNS)]))) == 8


def test_padding_of_nuls_and_a_system_without_sysconf(load, monkeypatch):
    monkeypatch.delattr("os.sysconf")
    assert_clean(load("Spectrometer: A\0\0\0\n" + text_of(ROWS) + "\0" * 9))


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_workbooks_numbers_have_no_locale(decimal, tmp_path):
    values, headings = VALUES + 0.125, [str(a).replace(".", ",") for a in AXIS]
    frame = pd.DataFrame(values, columns=headings).assign(heat=21.125)
    frame.to_excel(tmp_path / "book.xlsx", index=False)
    spectra = read(tmp_path / "book.xlsx", decimal=decimal)
    np.testing.assert_allclose(spectra.values, values)
    np.testing.assert_array_equal(spectra.axis, AXIS)
    assert set(own_variables(spectra, decimal)["heat"]) == {21.125}


@pytest.mark.parametrize("kind", ["Y", "XY"])
def test_emsa_wrapped_over_columns(kind, load):
    numbers = VALUES[0] if kind == "Y" else np.c_[AXIS, VALUES[0]]
    head = "#FORMAT : EMSA/MAS\n#NPOINTS : 12.\n#XUNITS : eV\n#XPERCHAN : 2.25\n#OFFSET : 400.5\n"
    body = text_of(numbers.reshape(-1, 4).tolist(), ", ")
    spectra = load(f"{head}#DATATYPE : {kind}\n#SPECTRUM :\n{body}#ENDOFDATA :\n")
    assert_clean(spectra, VALUES[:1])
    assert spectra.axis_unit == "eV"


def test_a_list_of_files_keeps_its_order(tmp_path):
    files = [tmp_path / f"{day}.csv" for day in ("mon", "tue", "fri")]
    for file, row in zip(files, ROWS[1:], strict=False):
        file.write_text(text_of(zip(ROWS[0], row, strict=True)))
    assert_clean(read(files), VALUES[:3])
    assert_clean(read(tmp_path), VALUES[[2, 0, 1]])


def test_a_melted_table_has_its_axis_in_text(load):
    points = [[name, f"X{a}", v] for name, a, v in sorted(POINTS, key=lambda point: point[1])]
    assert_clean(load(text_of([["id", "variable", "value"], *points])))
