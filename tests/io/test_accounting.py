"""Every number in a table is data, axis, label or header, and every option is used or refused."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from odin_fast import read
from odin_fast.io.reading.tables.separator import sample_of
from tests.io.test_tables import (  # noqa: F401
    AXIS,
    COLUMNS,
    NAMES,
    POINTS,
    ROWS,
    TABLES,
    TIMES,
    VALUES,
    assert_clean,
    beside,
    load,
    text_of,
)

# ruff: noqa: F811
SIGNALS = ["Dark", "Sample", "R (%)"]


def write_folder(folder, headings, count=3):
    for number in range(count):
        columns = np.c_[AXIS, VALUES[number : number + len(headings)].T]
        (folder / f"scan{number}.txt").write_text(text_of([["nm", *headings], *columns.tolist()]))


def test_key_chooses_a_signal_in_every_file(tmp_path):
    write_folder(tmp_path, SIGNALS)
    assert_clean(read(tmp_path, key="R (%)"), VALUES[2:5])
    assert_clean(read(tmp_path / "scan0.txt", key="Dark"), VALUES[:1])
    with pytest.raises(ValueError, match=r"'Dark', 'Sample', 'R \(%\)'; choose one with key="):
        read(tmp_path)
    assert read(tmp_path, layout="columns").labels["name"].tolist() == SIGNALS * 3
    write_folder(tmp_path, ["scan 1", "scan 2"])
    assert len(read(tmp_path)) == 6


def test_key_chooses_by_any_heading_or_by_position(load):
    assert_clean(load(text_of(TABLES["named-pairs"]), key="s3"), VALUES[3:4])
    assert_clean(load(text_of(TABLES["named-pairs"]), key="Abs"))
    assert_clean(load(text_of(COLUMNS), key="2"), VALUES[1:2])


@pytest.mark.parametrize(
    ("table", "option"),
    [
        ("ids", {"key": "s1"}),
        ("named-columns", {"key": "s9"}),
        ("named-columns", {"key": "Wavelength"}),
        ("long", {"key": "flux"}),
        ("long", {"labels": ["oven"]}),
        ("long", {"header": False}),
        ("ids", {"skip_rows": -1}),
    ],
)
def test_an_option_that_cannot_be_used_is_an_error(table, option, load):
    with pytest.raises(ValueError, match=f"{next(iter(option))}="):
        load(text_of(TABLES[table]), **option)


def test_a_heading_that_all_spectra_share_is_no_name(tmp_path, load):
    write_folder(tmp_path, ["counts"])
    assert list(read(tmp_path).labels) == ["file"]
    assert "name" not in load(text_of(TABLES["an-axis-before-each-spectrum"])).labels
    assert "name" in load(text_of(beside(["name", *"aaaaaaa"]))).labels


@pytest.mark.parametrize("channels", [2, 3])
def test_a_long_table_of_few_channels(channels, load):
    points = [[n, a, v, -v] for n, a, v in POINTS if a in AXIS[:channels]]
    spectra = load(text_of([["id", "wavenumber", "A", "B"], *points]), key="B")
    assert_clean(spectra, -VALUES[:, :channels], AXIS[:channels])


@pytest.mark.parametrize("strips", [2, 7, 28])
@pytest.mark.parametrize("axis", [None, AXIS])
def test_frames_stacked_with_a_column_for_each_strip(strips, axis, load):
    frames = np.resize(VALUES, (3, strips, 12)) + np.arange(3)[:, None, None]
    first = np.arange(1, 13) if axis is None else axis
    text = "".join(text_of(np.c_[first, frame.T].tolist()) for frame in frames)
    with pytest.raises(ValueError, match="layout='columns'"):
        load(text)
    assert_clean(load(text, layout="columns"), frames.reshape(-1, 12), axis)


def test_stacked_signals_keep_their_names(load):
    table = [["id", "nm", "A", "B"], *([*point, -point[2]] for point in POINTS)]
    spectra = load(text_of(table), layout="columns")
    assert_clean(spectra, np.stack([VALUES, -VALUES], 1).reshape(-1, 12))
    pairs = list(zip(spectra.labels["id"], spectra.labels["name"], strict=True))
    assert pairs == [(name, signal) for name in NAMES for signal in "AB"]


@pytest.mark.parametrize("header", [[84], [84, 4000, 650, 1, 2, 4], [400, 2.25, 84]])
def test_a_header_of_bare_numbers_is_no_data(header, load):
    spectrum = VALUES.ravel() / 100
    text = text_of([number] for number in [*header, *spectrum])
    with pytest.raises(ValueError, match=f"from line {len(header) + 1},.*skip_rows="):
        load(text)
    assert_clean(load(text, skip_rows=len(header)), [spectrum], None)
    assert load(text, header=False).values.size == len(header) + 84


def test_an_asp_file_has_its_axis_in_its_header(tmp_path):
    numbers = [12, AXIS[0], AXIS[-1], 1, 2, 4, *VALUES[0]]
    (path := tmp_path / "scan.asp").write_text(text_of(zip(numbers)))
    assert_clean(read(path), VALUES[:1])
    path.write_text(text_of(zip(numbers[:-1])))
    with pytest.raises(ValueError, match="as many as the first"):
        read(path)


@pytest.mark.parametrize(("place", "line"), [(0, [12, 1]), (0, [1024, 1]), (12, [0, 0])])
def test_a_stray_line_of_numbers_is_no_channel(place, line, load):
    points = [row[:2] for row in COLUMNS]
    text = text_of([*points[:place], line, *points[place:]])
    with pytest.raises(ValueError, match=rf"axis has {line[0]} at one end.*labels=\[{place}\]"):
        load(text)
    assert_clean(load(text, labels=[place]), VALUES[:1])
    assert len(load(text, header=True).axis) == 13


def test_an_axis_that_was_rounded_is_no_spectrum(load):
    axis = 400 + np.arange(12) // 2
    with pytest.raises(ValueError, match="header=True"):
        load(text_of([axis, *ROWS[1:]]))
    assert_clean(load(text_of([axis, *ROWS[1:]]), header=True), axis=axis)


@pytest.mark.parametrize("first", [[20] * 12, range(12)], ids=["a-setting", "pixels"])
def test_an_axis_in_the_second_column_is_no_channel(first, load):
    text = text_of(np.c_[first, AXIS, VALUES[0]].tolist())
    with pytest.raises(ValueError, match="layout='columns'"):
        load(text)
    assert_clean(load(text, layout="columns"), VALUES[:1])


def test_a_last_row_with_a_formula_is_a_bad_row_and_no_footer(load):
    with pytest.raises(ValueError, match="has '=A7'"):
        load(text_of([*ROWS, ["=A7", *ROWS[1][1:]]]))


def test_a_corner_may_name_the_other_edge(load):
    assert_clean(load(text_of(beside(["Wavelength", *range(1, 8)]))))
    with pytest.raises(ValueError, match="may be the axis"):
        load(text_of([["Sample", *np.add(TIMES, 20)], *COLUMNS]))


@pytest.mark.parametrize("corner", [["", ""], [0, 0], None])
def test_unnamed_columns_that_fill_a_grid_are_positions(corner, load):
    positions = np.stack(np.divmod(np.arange(12), 3), 1) * 1.5 - 3
    values = np.random.default_rng(0).random((12, 12)).round(3)
    top = [[*corner, *AXIS]] if corner else []
    spectra = load(text_of([*top, *np.c_[positions, values].tolist()]))
    assert_clean(spectra, values, AXIS if corner else None)
    np.testing.assert_array_equal(spectra.positions, positions)


def test_a_sorted_target_in_the_first_column_is_a_label(load):
    random = np.random.default_rng(0)
    values = random.random((30, 12)).round(3)
    measured, made_up = np.sort(random.normal(20, 5, 30)).round(3), np.arange(5, 155, 5)
    for fat, options in (measured, {}), (made_up, {"labels": ["fat"]}):
        spectra = load(text_of([["fat", *AXIS], *np.c_[fat, values].tolist()]), **options)
        assert_clean(spectra, values)
        np.testing.assert_array_equal(spectra.labels["fat"].astype(float), fat)


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'.", "\u2019."])
@pytest.mark.parametrize("digits", [0, 2])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_thousands_marks_in_headings_and_cells(marks, digits, suffix, tmp_path):
    def spelled(numbers, digits):
        return [f"{n:,.{digits}f}".translate(str.maketrans(",.", marks)) for n in numbers]

    axis, values = 1000.0 + 2 * np.arange(12), (100 * VALUES).round() + 0.25
    frame = pd.DataFrame([spelled(row, 2) for row in values], NAMES, spelled(axis, digits))
    path = tmp_path / f"table.{suffix}"
    frame.to_excel(path) if suffix == "xlsx" else frame.to_csv(path, sep=";")
    assert_clean(read(path), values, axis)


def test_a_workbook_with_some_numbers_as_text(tmp_path):
    axis, values = 700.0 + np.arange(400), np.random.default_rng(0).random((400, 3))
    for text in (lambda a: f"{a:,.0f}", lambda a: f"{a:,.0f},0".replace(",", ".", 1)):
        index = pd.Index([text(a) if a >= 1000 else a for a in axis], name="nm")
        pd.DataFrame(values.round(3), index, list("abc")).to_excel(tmp_path / "book.xlsx")
        assert_clean(read(tmp_path / "book.xlsx"), values.round(3).T, axis)


def test_lists_with_commas_in_a_preamble_do_not_choose_the_decimal_mark(load):
    preamble = "time= 200.0, 20.0, 10.0\nscans= 5, 50, 120, 3, 40, 120\nflags= 0,0,0,0\ndata=\n"
    assert_clean(load(preamble + text_of(COLUMNS, "  ")))


def peak_while_refused(path, cause):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{path.name}: .*{cause}"):
            read(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("separator", [",", " ", "\n"])
def test_too_many_cells_are_refused_before_they_are_split(separator, tmp_path):
    (path := tmp_path / "huge.csv").write_text(f"1.5{separator}" * 1_100_000)
    assert peak_while_refused(path, "limit of 1,048,576") < 4 * path.stat().st_size


def test_a_gzip_file_is_judged_by_its_start(tmp_path):
    (path := tmp_path / "huge.csv.gz").write_bytes(gzip.compress(b"0,0\n" * 2**20) * 1024)
    assert peak_while_refused(path, "the limit is") < 2**27


def test_unnamed_columns_of_several_kinds_are_not_joined(tmp_path):
    def write(columns):
        for number, own in enumerate(columns):
            (tmp_path / f"{number}.xy").write_text(text_of(np.c_[AXIS, own.T].tolist(), " "))

    write(np.stack([VALUES, VALUES / 2], 1))
    with pytest.raises(ValueError, match=r"2 unlike columns.*key="):
        read(tmp_path)
    assert_clean(read(tmp_path, key="1"))
    write(repeats := np.stack([VALUES, VALUES + 0.5], 1))
    assert_clean(read(tmp_path), repeats.reshape(-1, 12))


def test_the_same_many_names_in_every_file_are_samples(tmp_path):
    wells = [f"{row}{column}" for row in "ABC" for column in (1, 2, 3)]
    for day in "12":
        columns = np.c_[AXIS, VALUES.T, VALUES[:2].T].tolist()
        (tmp_path / f"{day}.csv").write_text(text_of([["nm", *wells], *columns]))
    assert read(tmp_path).labels["name"].tolist() == wells * 2


@pytest.mark.parametrize("axis", [AXIS[3:7], [900, 902, 903, 905]])
def test_the_axis_of_a_few_channels_is_no_data(axis, load):
    values = VALUES[:, 3:7] + 3 * np.arange(7)[:, None]
    for table in np.c_[axis, values.T], np.c_[[20] * 4, axis, values[0]]:
        with pytest.raises(ValueError, match="layout='columns'"):
            load(text_of(table.tolist()))
    assert_clean(load(text_of(np.c_[axis, values.T].tolist()), layout="columns"), values, axis)


def test_labels_of_two_spectra_are_no_data(load):
    assert_clean(load(text_of(beside([1, 2], table=ROWS[1:3]))), VALUES[:2], None)
    assert_clean(load(text_of(beside(["fat", 19.5, 23], table=ROWS[:3]))), VALUES[:2])


def test_a_corner_on_the_axis_is_a_channel(load):
    decays = VALUES.copy()
    decays[:, 0] = 2.0 ** -np.arange(7)
    for axis in AXIS, AXIS - AXIS[0]:
        assert_clean(load(text_of([axis, *decays])), decays, axis)
    delays = np.r_[0, 0.1, 1:11]
    assert_clean(load(text_of([delays, *VALUES])), axis=delays)


def test_an_axis_in_the_last_row_is_no_spectrum(load):
    text = text_of([*ROWS[1:], ROWS[0]])
    with pytest.raises(ValueError, match=r"line 8.*header=False"):
        load(text)
    assert len(load(text, header=False)) == 8


@pytest.mark.parametrize("names", [["pos_x", "pos_y"], ["x", "y"]])
@pytest.mark.parametrize("count", [2, 3])
def test_a_few_values_for_each_pixel_are_no_long_table(names, count, load):
    y, x = np.divmod(np.arange(28), 7)
    scores = VALUES.reshape(28, 3)[:, :count]
    spectra = load(text_of([[*names, *["z1", "z2", "z3"][:count]], *np.c_[x, y, scores].tolist()]))
    np.testing.assert_array_equal(spectra.values, scores)
    np.testing.assert_array_equal(spectra.positions, np.c_[x, y])


def test_a_sample_of_lines_does_not_fall_in_step_with_them():
    sample = sample_of("name\n1.5,2\n" * 100 + "name\n")
    assert min(sample.count("name"), sample.count("1.5,2")) > 20


def test_too_many_points_are_refused_before_they_are_split(tmp_path, monkeypatch):
    monkeypatch.setattr("odin_fast.io.reading.formats.text._MOST_CELLS", 500)
    (path := tmp_path / "tall.csv").write_text("nm,y\n" + text_of(enumerate([0.5] * 600)))
    with pytest.raises(ValueError, match="over the limit"):
        read(path)
    path.write_text(text_of([point[1:] for point in POINTS] * 7))
    assert len(read(path)) == 49


@pytest.mark.parametrize(
    "table",
    [
        [["nm", "x", *NAMES], *([r[0], 1e7 / r[0] - 2e4, *r[1:]] for r in COLUMNS)],
        [["nm", "Wavenumber", *NAMES], *([r[0], r[0] ** 2, *r[1:]] for r in COLUMNS)],
        beside(["id", "Wavenumber", *NAMES], table=[ROWS[0], (AXIS**2).tolist(), *ROWS[1:]]),
        beside(["plot", 2, 4, 6, 8, 2, 4, 6], table=[[f"X{a}" for a in AXIS], *ROWS[1:]]),
        [[f"X{a}" for a in AXIS] + ["ppm"], *np.c_[VALUES, TIMES].tolist()],
        [["Frequency offset", *np.add(TIMES, 20)], *COLUMNS],
        [["id", "wavelength", "y"], *sorted(POINTS, key=lambda p: (p[0], p[1] * 7 % 11))],
    ],
    ids=["shifts", "named", "named-row", "cycling-label", "ppm", "weak-name", "shuffled"],
)
def test_what_stands_beside_the_spectra_is_none_of_them(table, load):
    assert_clean(load(text_of(table)))


def test_a_setting_beside_one_spectrum_is_none(load):
    lines = np.c_[AXIS, VALUES[0], [1] * 12, [0.25] * 12].tolist()
    assert_clean(load(text_of([["nm", "counts", "Frame", "Exposure"], *lines])), VALUES[:1])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ([["nm", "Abs"] * 2, *np.c_[AXIS, VALUES[0], AXIS + 1, VALUES[1]]], "another axis"),
        ([*beside(["id", *NAMES]), ["blank", 1.5, 2.5]], "line 9, column 4 is empty"),
        ([ROWS[1], ["over"] * 12, *ROWS[2:]], "has 'over'"),
    ],
    ids=["pairs-on-two-axes", "a-named-row-cut-short", "a-bad-second-row"],
)
def test_what_fits_nowhere_is_refused(table, cause, load):
    with pytest.raises(ValueError, match=cause):
        load(text_of(table))
