"""The commands pair rows rightly, and lose nothing."""

import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from odin_fast import load
from odin_fast.io.reading.paths import as_meant
from odin_fast.training.feed import Feed
from tests.io.test_instruments import CUBE, envi
from tests.test_cli import AXIS, run  # noqa: F401

# ruff: noqa: F811
DAYS = ["mon", "tue", "wed", "thu", "fri"]


@pytest.fixture
def days(run, curved):
    Path("scans").mkdir()
    for day, rows in zip(DAYS, np.split(curved[:100], 5), strict=True):
        pd.DataFrame(rows, columns=AXIS).to_csv(f"scans/{day}.csv", index=False)
    run("fit data.npz -k 2 --linear -o model")
    return " ".join(f"scans/{day}.csv" for day in DAYS)


def test_files_stay_in_the_order_typed(run, days, curved):
    assert "from mon.csv, tue.csv, wed.csv" in run(f"transform model {days} -o z.npy")
    scores = load("model").transform(curved[:100])
    np.testing.assert_allclose(np.load("z.npy"), scores, atol=1e-3)
    pd.DataFrame({"heat": scores[:, 0]}).to_csv("meta.csv", index=False)
    printed = run(f"fit {days} -k 2 --epochs 1 --meta meta.csv --anchor heat -o anchored")
    assert "Paired meta.csv with the spectra by position" in printed
    assert load("anchored").anchor_errors_[0] < 0.1 * scores[:, 0].std()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("s1 s10 s2", "s1 s2 s10"),
        ("s10 s9 s8", "s10 s9 s8"),
        ("b1 b10 b2 a1 a10 a2", "b1 b2 b10 a1 a2 a10"),
        ("10_x 10_y 1_x 1_y 2_x", "1_x 1_y 2_x 10_x 10_y"),
    ],
)
def test_only_a_wildcards_order_is_changed(typed, meant):
    assert " ".join(map(str, as_meant([*map(Path, typed.split())]))) == meant


def test_no_output_replaces_an_input(run, days, tmp_path):
    Path("scans/raw.spc").write_text("raw")
    Path("soil.0").write_text("raw")
    Path("scans/old").mkdir()
    for name in ("scans/old/a.csv", "scans/notes.html"):
        Path(name).write_text("mine")
    Path("link.csv").symlink_to("scans/tue.csv")
    envi(tmp_path, CUBE)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for command in (
        "transform model scans -o scans/mon.csv",
        "transform model scans -o link.csv",
        "transform model scans -o scans/old/a.csv",
        "report model scans -o scans/notes.html",
        "fit scans --linear -o scans/raw.spc",
        "fit scans --linear -o soil.0",
        "fit cube.hdr -k 2 --linear -o cube.dat",
        "fit cube.dat -k 2 --linear -o cube.hdr",
    ):
        assert "would be lost" in run(command, 1)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    for _ in range(2):
        assert "Saved" in run("fit scans --linear -o scans/model")


def test_an_interrupted_fit_never_replaces_a_finished_model(run, days, monkeypatch):
    def draw(*arguments):
        if not seen:
            seen.append(signal.raise_signal(signal.SIGINT))
        return undisturbed(*arguments)

    def interrupted(name):
        seen.clear()
        return run(f"fit data.npz -k 2 --epochs 100 -o {name}", 130)

    undisturbed, seen, before = Feed.draw, [], Path("model").read_bytes()
    monkeypatch.setattr(Feed, "draw", draw)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        printed = [interrupted(name) for name in ("model", "new", "new")]
    finally:
        signal.signal(signal.SIGINT, handler)
    assert "model was left as it was" in printed[0]
    assert Path("model").read_bytes() == before
    assert "Saved new" in printed[2]
    assert "before the first checkpoint" in printed[2]
    assert "--resume" not in printed[2]


def test_a_label_gives_way_to_a_score_of_its_name(run, days, curved):
    pd.DataFrame(curved[:9], columns=AXIS).assign(q="a", z1="b").to_csv("t.csv", index=False)
    run("transform model t.csv --outliers -o z.csv")
    assert Path("z.csv").read_text().startswith("q (label),z1 (label),z1,z2,q,t2")


def test_an_earlier_outputs_axis_does_not_outlive_it(run, days):
    run("denoise model data.npz -o out.npy")
    assert Path("out.axis.npy").exists()
    run("transform model data.npz -o out.npy")
    assert not Path("out.axis.npy").exists()


@pytest.mark.parametrize("name", ["clean.csv", "z.npy", "z.h5"])
def test_an_output_in_the_input_folder_is_refused(name, run, days):
    assert "would take it for data" in run(f"transform model scans -o scans/{name}", 1)
    assert {path.stem for path in Path("scans").iterdir()} == set(DAYS)


def test_no_output_touches_a_file_that_belongs_to_another(run, days, curved):
    for name in ("x", "bare"):
        np.save(f"{name}.npy", curved)
    np.save("x.axis.npy", AXIS)
    for name in ("table.dat", "other.img"):
        Path(name).write_text("mine")
    Path("link.npy").symlink_to("x.axis.npy")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    for name in ("x.axis.npy", "x.NPY", "link.npy", "bare.axis.npy", "table.hdr", "other.hdr"):
        printed = run(f"transform model x.npy --image-shape 30x50 -o {name}", 1)
        assert "would be lost" in printed or "would be read as part of" in printed
    assert before == {path: path.read_bytes() for path in Path().glob("*.*")}


def test_a_column_that_a_command_names_is_no_axis(run, curved):
    fat = pd.Index(np.arange(5, 305, 5), name="fat")
    pd.DataFrame(curved[:60] + np.outer(fat, np.sin(AXIS)), fat, AXIS).to_csv("meat.csv")
    assert "60 spectra x 36 channels" in run("fit meat.csv --predict fat -o model")
    run("predict model meat.csv -o fat.npy")
    np.testing.assert_allclose(np.load("fat.npy")[:, 0], fat, atol=2)


def test_a_flag_is_never_abbreviated(run, capsys):
    with pytest.raises(SystemExit):
        run("fit data.npz -o model --lay rows")
    assert "unrecognized arguments: --lay" in capsys.readouterr().err
