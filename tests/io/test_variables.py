"""Tables of known variables, as people save them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from odin_fast.io.reading.variables import own_variables, read_variables
from odin_fast.rows.spectra import Spectra, only_rows

THREE = Spectra(np.zeros((3, 4)))
WANTED = [20.5, np.nan, -3.25]


@pytest.fixture
def read(tmp_path):
    def read(text, spectra=THREE):
        (tmp_path / "meta.csv").write_bytes(text.encode())
        return read_variables(tmp_path / "meta.csv", spectra)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "heat,id\n20.5,a\n,b\n-3.25,c\n",
        "\ufeffheat,id,\r\n20.5,a,\r\nNA,b,\r\n-3.25,c,\r\n,,\r\n\r\n",
        "heat;id\n20,5;a\n;b\n-3,25;c",
        'heat,id\n"20,5",a\n,b\n"-3,25",c',
        "id\theat\na b\t20.5\nb\n\nc\t\u22123.25\n",
        "heat  id\n20.5  a\nnan   b\n-3.25 c\n",
        ",heat\n0,20.5\n1,\n2,-3.25\n",
        "# logged by the cryostat\nheat\n20.5\n\n-3.25\n",
        "Run 7, cryostat B\n\nheat;id\nK;\n20,5;a\n;b\n-3,25;c",
        "heat\n20,5\n\n-3,25\n",
        "# heat,power\n20.5,1\nnan,2\n-3.25,3\n",
    ],
)
def test_every_dialect_gives_the_same_numbers(text, read):
    np.testing.assert_array_equal(read(text)["heat"], WANTED)


@pytest.mark.parametrize("columns", [["heat"], ["heat", "power"]])
def test_the_last_spectra_may_be_unlabelled(columns, read):
    text = pd.DataFrame(dict.fromkeys(columns, (1, np.nan, np.nan))).to_csv(index=False)
    np.testing.assert_array_equal(read(text)["heat"], [1, np.nan, np.nan])


def test_a_spreadsheet(tmp_path):
    pd.DataFrame({"heat": WANTED, "id": list("abc")}).to_excel(tmp_path / "meta.xlsx")
    np.testing.assert_array_equal(read_variables(tmp_path / "meta.xlsx", THREE)["heat"], WANTED)


def test_rows_are_matched_by_id_or_by_their_place_before_bad_rows_were_dropped(read):
    text = "id,heat\nz,9\nc,3\na,1\nb,2\n"
    named = Spectra(THREE.values, labels={"id": np.array(list("abc"), object)})
    assert list(read(text, named)["heat"]) == [1, 2, 3]
    thinned = only_rows(Spectra(np.zeros((4, 4))), np.arange(4) != 2)
    assert list(read(text, thinned)["heat"]) == [9, 3, 2]
    with pytest.warns(UserWarning, match="no row for 1 of the spectra"):
        np.testing.assert_array_equal(read("id,heat\nc,3\na,1\n", named)["heat"], [1, np.nan, 3])


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        ({"label": "abc"}, ",heat\nc,3\na,1\nb,2"),
        ({"Sample": ["1001", "1002", "1003"]}, "sample,heat\n1003,3\n1001,1\n1002,2"),
        ({"no": "012", "id": "abc"}, "no,id,heat\n0,c,3\n1,a,1\n2,b,2"),
    ],
)
def test_ids_are_recognised_as_people_write_them(labels, text, read):
    named = Spectra(THREE.values, labels={n: np.array(list(c), object) for n, c in labels.items()})
    assert list(read(text, named)["heat"]) == [1, 2, 3]


@pytest.mark.parametrize("ids", ["aab", ["1001", "1002", "1003"]])
def test_ids_that_cannot_be_matched_are_never_taken_by_position(ids, read):
    named = Spectra(THREE.values, labels={"id": np.array(list(ids), object)})
    with pytest.raises(ValueError, match="where the spectra have"):
        read(f"id,heat\n{ids[2]},1\n{ids[0]},2\n{ids[0]},3", named)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs a row of names"),
        ("1,2\n3,4\n5,6\n", "must name the columns"),
        ("heat, K\n20,5\n21,5\n22,5\n", "may be one number or two"),
        (",heat\n2,5\n0,6\n1,7\n", "rows were reordered"),
        ("heat,heat\n1,2\n", "two columns are named 'heat'"),
        ("heat,id\n1,a\n2,b,c\n3,d\n", "row 2 has 3 cells"),
        ("heat\n1\n2\n", "2 rows, but there are 3 spectra"),
        ("heat\n" + "1\n" * 8 + "oops\n", "row 9 under the names has 'oops'"),
    ],
)
def test_problems_are_named(text, cause, read):
    with pytest.raises(ValueError, match=f"meta.csv: .*{cause}"):
        read(text)


def labelled(**labels):
    columns = {name: np.array(list(column), object) for name, column in labels.items()}
    return Spectra(np.zeros((len(next(iter(columns.values()))), 4)), labels=columns)


def table_of(name, ids):
    return f"{name};heat\n" + "".join(f"{text};{row}.5\n" for row, text in enumerate(ids))


FILES = ["scan1.csv", "scan2.csv", "scan10.csv"]


@pytest.mark.parametrize(
    ("spectra", "name", "ids"),
    [
        (labelled(id="123"), "id", ["003", "001", "002"]),
        (labelled(id="123"), "ID", ["3.0", "1.0", "2.0"]),
        (labelled(id="123"), "sample", "312"),
        (labelled(id=[1.0, 2.0, 3.0]), "id", "312"),
        (labelled(id="abc"), "specimen", "cAb"),
        (labelled(id=["s1", "S1", "s2"]), "id", ["s02", "s1", "S1"]),
        (labelled(file=FILES), "sample", ["scan10", "scan1", "scan2"]),
        (labelled(file=FILES), "source", ["C:\\run\\Scan010.spc", "run/scan001.txt", "scan2.CSV"]),
        (labelled(file=["1.csv", "2.csv", "3.csv"]), "scan", "312"),
        (labelled(**{"run/Sample_Codes": "789"}), "sample code", "978"),
        (labelled(vial="789"), "", "978"),
        (labelled(time=["0.5", "1.5", "2.5"]), "Time", ["2.50", "0.50", "1.50"]),
    ],
)
def test_ids_that_nearly_match(spectra, name, ids, read):
    assert list(read(table_of(name, ids), spectra)["heat"]) == [1.5, 2.5, 0.5]


@pytest.mark.parametrize(
    ("spectra", "name", "ids", "cause"),
    [
        (labelled(id="12345"), "id", "54371", "has 7, where the spectra have 2 "),
        (labelled(id="12345"), "id", "54331", "twice.* have 3;"),
        (labelled(run="12345"), "run", "54331", "twice"),
        (labelled(id=["S_1", "S_2"]), "name", ["S-2", "S-1"], "spell them alike"),
        (labelled(id="12345"), "id", "01234", "has 0, where the spectra have 5 "),
        (labelled(id="abcdd"), "id", "edcba", "has e, where the spectra have d more than once"),
        (labelled(id=["01", "x", "y"]), "id", ["1", "001", "y"], "fits two"),
        (labelled(file=FILES), "sample", ["scan10", "scna1", "scan2"], "scna1, where .* scan1.csv"),
        (labelled(file=FILES * 2), "source", sorted(FILES * 2), "in row 2, where the spectra"),
    ],
)
def test_doubled_and_unmatched_ids_are_listed(spectra, name, ids, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(table_of(name, ids), spectra)


def test_replicates_share_a_row_or_agree_row_by_row(read):
    assert list(read(table_of("id", "ba"), labelled(id="aabb"))["heat"]) == [1.5, 1.5, 0.5, 0.5]
    assert list(read(table_of("id", "aab"), labelled(id="aab"))["heat"]) == [0.5, 1.5, 2.5]


def test_what_is_no_id_leaves_the_pairing_to_position(read):
    for spectra, name, ids in [
        (labelled(file=FILES), "sample", ["quartz", "mica", "talc"]),
        (labelled(label="012"), "", "123"),
        (labelled(id="123"), "vial_id", "312"),
        (labelled(label="aba"), "", "012"),
    ]:
        assert list(read(table_of(name, ids), spectra)["heat"]) == [0.5, 1.5, 2.5]


def test_a_row_for_a_dropped_spectrum_is_not_unmatched(read):
    spectra = replace(labelled(id="ac"), _dropped_labels={"id": np.array(["b"])})
    with pytest.warns(UserWarning, match="no row for 1"):
        np.testing.assert_array_equal(read(table_of("id", "ba"), spectra)["heat"], [1.5, np.nan])


@pytest.mark.parametrize(
    ("top", "names"),
    [
        (",Cryostat,\nid,heat,power", ["id", "heat", "power"]),
        ("Sample,Set,Set\nid,heat,power", ["id", "heat", "power"]),
        (",heat,power\nid,,", ["id", "heat", "power"]),
        ("id,heat,power\n,K,mW", ["id", "heat", "power"]),
        ("id,heat,\n,set,read", ["id", "set", "read"]),
    ],
)
def test_two_heading_rows(top, names, read):
    columns = read(f"{top}\na,1,4\nb,2,5\nc,3,6\n")
    assert list(columns) == names
    assert [list(column) for column in columns.values()][1:] == [[1, 2, 3], [4, 5, 6]]


def test_numbers_in_a_remark_do_not_choose_the_separator(read):
    text = "heat,the remark\n" + "".join(f"{i},from 1000 to 2000 rpm\n" for i in range(3))
    assert list(read(text)["heat"]) == [0, 1, 2]


def test_stored_numbers_have_no_locale(tmp_path):
    pd.DataFrame({"heat": [21.125] * 3}).to_excel(tmp_path / "meta.xlsx")
    assert read_variables(tmp_path / "meta.xlsx", THREE, decimal=",")["heat"][0] == 21.125
    assert own_variables(labelled(heat=[21.125]), ",")["heat"][0] == 21.125


def test_a_name_that_means_something_else_does_not_contradict_the_ids(read):
    spectra = labelled(file=FILES, name=["counts", "counts", "Counts"])
    table = table_of("name", ["scan10", "scan1", "scan2"])
    assert list(read(table, spectra)["heat"]) == [1.5, 2.5, 0.5]


def clock(seconds):
    return (pd.Timestamp("2026-03-01") + pd.to_timedelta(seconds, "s")).astype(str)


@pytest.mark.filterwarnings("ignore:.*has no row for")
@pytest.mark.parametrize(
    "spell",
    [lambda s: s.astype(str), lambda s: (s / 7).astype(str), clock, lambda s: clock(s).str[11:]],
    ids=["whole", "fractions", "dates", "times-of-day"],
)
def test_a_few_references_go_to_the_spectra_nearest_in_time(spell, read):
    spectra = labelled(time=spell(np.arange(0, 400, 10)))
    heat = read(table_of("Time", spell(np.array([203, 20, 96, 900]))), spectra)["heat"]
    assert {row: value for row, value in enumerate(heat) if value > 0} == {20: 0.5, 2: 1.5, 10: 2.5}
    with pytest.raises(ValueError, match=r"'Time' is nowhere within (5|0\.7143)"):
        read(table_of("Time", spell(np.array([406, 900]))), spectra)


def test_a_log_gives_each_spectrum_its_nearest_row(read):
    log = table_of("t (s)", np.arange(0, 30, 0.5))
    heat = read(log, labelled(**{"time [s]": ["0.1", "10.4", "20.0"]}))["heat"]
    assert list(heat) == [0.5, 21.5, 40.5]
    with pytest.raises(ValueError, match="no IDs in common"):
        read(log, labelled(**{"time (min)": ["0.1", "10.4", "20.0"]}))


def test_a_few_references_go_to_the_nearest_points_of_a_map(read):
    with pytest.warns(UserWarning, match="no row for 4"):
        known = read("x,y,heat\n2.1,0.9,7\n0,0,8\n", labelled(x="012012", y="000111"))
    np.testing.assert_array_equal(known["heat"], [8, *[np.nan] * 4, 7])


def test_an_opus_files_number_is_its_suffix(read):
    def named(label):
        return Spectra(THREE.values, labels={label: np.array(["s1.0", "s1.1", "s2.0"], object)})

    assert list(read("sample,heat\ns2,2\ns1,1\n", named("file"))["heat"]) == [1, 1, 2]
    assert list(read("id,heat\ns2.0,3\nS1.1,2\ns1.0,1\n", named("file"))["heat"]) == [1, 2, 3]
    with pytest.raises(ValueError, match="no IDs in common"):
        read("sample,heat\ns2,2\ns1,1\n", named("title"))
