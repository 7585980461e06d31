"""JCAMP-DX, in every encoding and arrangement that its specification allows."""

import itertools

import numpy as np
import pytest

from odin_fast import read

FORMS = ["AFFN", "PAC", "SQZ", "SQZDUP", "DIF", "DIFDUP", "XYPOINTS"]
SQZ, DIF, DUP = ("@ABCDEFGHI", "@abcdefghi"), ("%JKLMNOPQR", "%jklmnopqr"), (" STUVWXYZs",)


def lettered(number, letters):
    digits = str(abs(number))
    return letters[number < 0][int(digits[0])] + digits[1:]


def encoded(numbers, form, random):
    if form == "AFFN":
        spelling, gap = random.choice(["{}", "{:.1f}", "{:.9E}"]), random.choice([" ", ",", "\t"])
        return "".join(gap + spelling.format(number) for number in numbers)
    if form == "PAC":
        return "".join(f"{number:+}" for number in numbers)
    items = [lettered(number, SQZ) for number in numbers]
    if "DIF" in form:
        items[1:] = [lettered(b - a, DIF) for a, b in itertools.pairwise(numbers)]
    if "DUP" in form:
        runs = [(item, len(list(run))) for item, run in itertools.groupby(items)]
        items = [item + lettered(count, DUP) * (count > 1) for item, count in runs]
    return "".join(items)


def table(axis, numbers, form, random):
    if form == "XYPOINTS":
        pairs = (f"{x:.6f}, {y}" for x, y in zip(axis, numbers, strict=True))
        return "##XYPOINTS=(XY..XY)\n" + "".join(p + random.choice(["\n", "; "]) for p in pairs)
    lines, start, has_checks = ["##XYDATA=(X++(Y..Y))"], 0, "DIF" in form
    while start < len(numbers):
        line = numbers[start : start + random.integers(2, 30)]
        lines.append(f"{axis[start]:.2f}{encoded(line, form, random)}")
        start += len(line) - (has_checks and len(line) > 1)
    return "\n".join(lines[: -1 if has_checks and random.random() < 0.5 else None])


def block(data, points=9, more="", title="a"):
    data = data if "##" in data else f"##XYDATA=(X++(Y..Y))\n{data}"
    return (
        f"##TITLE={title}\n##JCAMP-DX=4.24 $$ a remark\n##XUNITS=1/CM\n##FIRSTX=900\n##LASTX=500\n"
        f"##NPOINTS={points}\n{more}\n{data}\n##END=\n"
    )


@pytest.fixture
def parsed(tmp_path):
    def parsed(text, name="a.jdx", **options):
        (tmp_path / name).write_bytes(text.encode("cp1252"))
        return read(tmp_path / name, **options)

    return parsed


@pytest.mark.parametrize("form", FORMS)
def test_random_spectra_come_back(form, parsed):
    for random in map(np.random.default_rng, range(20)):
        count, width = random.integers(1, 4), random.integers(2, 150)
        # Runs of equal values and of equal steps, of every size and sign.
        steps = random.integers(-9, 10, (count, width)) * 10 ** random.integers(
            0, 6, (count, width)
        )
        steps = np.repeat(steps * (random.random(steps.shape) < 0.7), random.integers(1, 14), 1)
        numbers = random.integers(-60, 60) + steps[:, :width].cumsum(1)
        axis, label = (
            np.linspace(900, 500, width),
            random.choice(["YFACTOR", "Y_FACTOR", "y factor"]),
        )
        more = f"##{label}= 0.25\n##XFACTOR=2"
        text = "".join(
            block(table(axis / 2, row, form, random), width, more, f"5 µm {i}")
            for i, row in enumerate(numbers.tolist())
        )
        if random.random() < 0.5:
            text = f"##TITLE=all\n##DATA TYPE=LINK\n##BLOCKS={count}\n{text}##END=\n\x1a"
        text = f"$$ exported\n{text}".replace("\n", random.choice(["\n", "\r\n ", "\r"]))
        spectra = parsed(text, random.choice(["a.dx", "a.txt"]))
        np.testing.assert_array_equal(spectra.values, numbers / 4)
        np.testing.assert_allclose(spectra.axis, axis)
        assert spectra.axis_unit == "cm-1"
        assert list(spectra.labels["title"]) == [f"5 µm {i}" for i in range(count)]


@pytest.mark.parametrize(
    ("data", "values"),
    [
        ("900A00JJB00J", [100, 101, 102, 200, 201]),
        ("900E1E2\n500E3", [51, 52, 53]),
        ("900 1E1 2e+1-3", [10, 20, -3]),
        ("900AJT\n700CTJ\n500D", [1, 2, 3, 3, 4]),
        ("900A.5J.25 7", [1.5, 2.75, 7]),
        ("900 1 ? 3", [1, np.nan, 3]),
    ],
)
def test_lines_worked_out_by_hand(data, values, parsed):
    np.testing.assert_array_equal(parsed(block(data, len(values))).values, [values])


def test_lines_that_are_not_evenly_spaced_give_the_axis(parsed):
    axis = [900, 890, 880, 870, 860, 850, 840, 700, 500]
    assert parsed(block("\n".join(f"{x} 1" for x in axis))).axis.tolist() == axis


def test_reference_values_are_labels(parsed):
    listed = ["(protein, 8.14, %)\n(<fat, free>,1e1,%)", "(protein,9,5,%)"]
    spectra = parsed("".join(block("900AS", 1, f"##CONCENTRATIONS=(NCU)\n{c}") for c in listed))
    np.testing.assert_array_equal(spectra.labels["protein"], [8.14, 9.5])
    np.testing.assert_array_equal(spectra.labels["fat, free"], [10, np.nan])


def test_decimal_commas(parsed):
    text = block("##XYPOINTS=(XY..XY)\n900,0, 18,5\n500,0, -0,25", 2)
    with pytest.raises(ValueError, match="use decimal=','"):
        parsed(text)
    for spectra in parsed(text, decimal=","), parsed(text.replace("=900", "=900,0")):
        assert (spectra.values.tolist(), spectra.axis.tolist()) == ([[18.5, -0.25]], [900, 500])


def test_pages_of_ntuples(parsed):
    start = (
        "##TITLE=a\n##NTUPLES=NMR\n##VAR_NAME=F, Real, Imaginary, Time\n##SYMBOL=X, R, I, T\n"
        "##VAR_DIM=3, 3, 3, 2\n##UNITS=PPM\n##FIRST=9,1,1,0\n##LAST=5,1,1,1\n##FACTOR=1,2,10,1\n"
    )
    pages = (
        f"##PAGE=T={time}\n##DATA TABLE=(X++({y}..{y})), XYDATA\n9{data}\n"
        for time, y, data in [(0.5, "R", "AJT"), (0.5, "I", "BU"), (1.5, "R", "CBA")]
    )
    text = f"{start}{''.join(pages)}##END NTUPLES=NMR\n##END="
    with pytest.raises(ValueError, match=r"\['real', 'imaginary'\]; choose one with key="):
        parsed(text)
    spectra = parsed(text, key="Real")
    assert (spectra.values.tolist(), spectra.axis.tolist()) == ([[2, 4, 6], [6, 4, 2]], [9, 7, 5])
    assert spectra.labels["page"].tolist() == [0.5, 1.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (block("900 2 4 6"), "declares 9 points, but holds 3"),
        (block("900BKU%\n700G%kU"), "fail their own check"),
        (block("900 1 2 # 3", 3), "'#' in the line"),
        (block("900JJJ", 3), "does not start with an X and a Y"),
        (block("900As99999999999"), "declares 9 points, but holds more"),
        (block("900As99999999999", 10**12), "the limit is 1,048,576"),
        (block("900AU\n600AU\n750AU"), "out of order"),
        (block("900As") + block("900AZ", 8), "spectrum 2 has another axis"),
        (f"##TITLE=all\n##BLOCKS=2\n{block('900As')}", "declares 2 blocks, but ends after 1"),
        (block("##PEAK TABLE=(XY..XY)\n1,2"), "table of peaks"),
    ],
    ids=lambda value: value[-20:],
)
def test_damage_is_named(text, cause, parsed):
    with pytest.raises(ValueError, match=rf"a\.jdx: .*{cause}"):
        parsed(text)
