"""Random spectra, written in every layout, come back whole: at once, or by an error's advice."""

import gzip
import re

import numpy as np
import pytest

from odin_fast import read
from tests.io.test_arrays import FORMATS
from tests.io.test_tables import SPELLINGS


def random_spectra(random):
    count, width = random.integers(2, 25), random.integers(9, 60)
    steps = random.uniform(0.5, 9) * np.linspace(1, random.uniform(1, 1.1), width)
    axis = (random.uniform(100, 2000) + np.cumsum(steps)).round(4)[:: random.choice([1, -1])]
    peak = np.exp(-((np.linspace(-3, 3, width) - random.uniform(-1, 1)) ** 2))
    values = peak * random.uniform(80, 120, (count, 1)) + random.normal(5, 3, (count, width))
    values = (values * random.choice([0.01, 1, 100])).round(random.choice([2, 4]))
    return axis, values.round() if values.max() > 1000 and random.random() < 0.5 else values


def tables(axis, values):
    axis, rows = axis.tolist(), values.tolist()
    named = [[f"s{i}", *row] for i, row in enumerate(rows)]
    points = [[f"s{i}", a, v] for i, row in enumerate(rows) for a, v in zip(axis, row, strict=True)]
    columns = list(zip(["Wavelength (nm)", *axis], *named, strict=True))
    return {
        "rows": [axis, *rows],
        "named rows": [["id", *axis], *named],
        "timed rows": [["", *axis], *([1.5 * i, *row] for i, row in enumerate(rows))],
        "prefixed": [["id", *(f"X{a}" for a in axis)], *named],
        "columns": columns[1:],
        "named columns": columns,
        "pairs": [[cell for v in line[1:] for cell in (line[0], v)] for line in columns],
        "long": [["id", "Raman shift", "counts"], *points],
        "bare long": [[int(name[1:]) * 2.5, a, v] for name, a, v in points],
        "melted": [["id", "wavelength", "value"], *sorted(points, key=lambda p: axis.index(p[1]))],
        "blocks": [
            line for name, *row in named for line in ([f"# {name}"], *zip(axis, row, strict=True))
        ],
    }


def read_with_advice(path, settled):
    """An error must name an option, which is then given its true value."""
    options = {}
    while True:
        try:
            return read(path, **options)
        except ValueError as error:
            named = [n for n in re.findall(r"(\w+)=", str(error)) if n in settled.keys() - options]
            if not named:
                raise
            options[named[0]] = settled[named[0]]


@pytest.mark.parametrize("seed", range(25))
def test_tables(seed, tmp_path):
    random = np.random.default_rng(seed)
    axis, values = random_spectra(random)
    for layout, table in tables(axis, values).items():
        spelling, is_packed = random.choice(list(SPELLINGS)), random.random() < 0.2
        path = tmp_path / ("table.csv.gz" if is_packed else "table.csv")
        text = SPELLINGS[spelling](table).encode()
        path.write_bytes(gzip.compress(text) if is_packed else text)
        settled = {
            "layout": "columns" if "columns" in layout else "rows",
            "header": True,
            "decimal": "," if "decimal" in spelling else ".",
        }
        spectra = read_with_advice(path, settled)
        np.testing.assert_array_equal(spectra.values, values, f"{layout}, {spelling}")
        np.testing.assert_array_equal(spectra.axis, axis, f"{layout}, {spelling}")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", FORMATS)
def test_arrays(seed, name, tmp_path):
    axis, values = random_spectra(np.random.default_rng(seed))
    arrangements = [
        {"x": values, "wavelength": axis},
        {"x": np.r_[[axis], values]},
        {"x": np.c_[axis, values.T]},
        *[{"x": values.T, "bands": axis}] * (len(values) != len(axis)),
    ]
    for number, named in enumerate(arrangements):
        FORMATS[name](tmp_path / f"{number}{name}", **named)
        spectra = read(tmp_path / f"{number}{name}")
        np.testing.assert_array_equal(spectra.values, values)
        np.testing.assert_array_equal(spectra.axis, axis)
