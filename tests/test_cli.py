import csv
import re
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from odin_fast import ODIN, LinearODIN, analysis, load
from odin_fast.cli import main
from tests import processes

AXIS = np.linspace(400, 750, 36)


@pytest.fixture
def run(curved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", x=curved, axis=AXIS)

    def run(command, status=0):
        assert main(command.split()) == status
        captured = capsys.readouterr()
        if status:
            assert captured.err.count("\n") == 1
        return captured.out + captured.err

    return run


@pytest.mark.parametrize(
    "how",
    [
        "--epochs 5",
        "--solver ridge --unordered",
        "--solver adam --epochs 5 --image-shape 30x50",
        "--linear",
        "--linear --solver stiefel",
        *(
            f"--epochs 1 --model {model}"
            for model in ("polca --linear-decoder", "autoencoder", "vae --beta 0 --dendritic")
        ),
    ],
)
def test_fit_then_transform(how, run, curved, tmp_path):
    assert "Read 1,500 spectra x 36 channels, axis 400 to 750" in run(
        f"fit data.npz -k 2 -o model {how}"
    )
    for suffix in ("csv", "npy"):
        assert "Read 1,500" in run(f"transform model data.npz -o scores.{suffix}")
    wanted = load("model").transform(curved)
    np.testing.assert_array_equal(np.load("scores.npy"), wanted)
    np.testing.assert_array_equal(pd.read_csv("scores.csv", dtype="float32")[["z1", "z2"]], wanted)
    assert {path.name for path in tmp_path.iterdir()} == {
        "data.npz",
        "model",
        "scores.csv",
        "scores.npy",
    }


@pytest.mark.parametrize("name", ["noise.npy", "column.txt", "with_axis.csv"])
def test_noise_levels_from_a_file_and_a_share_of_the_variance(name, run, curved):
    levels = np.geomspace(3, 1, 36) * (1 + 0.1 * np.sin(AXIS))
    np.save("noise.npy", levels)
    np.savetxt("column.txt", levels)
    np.savetxt("with_axis.csv", np.c_[AXIS, levels], delimiter=",")
    run(f"fit data.npz -k 0.99 -o model --linear --scaling {name}")
    np.testing.assert_allclose(load("model").scale_, levels, rtol=1e-6)
    assert load("model").n_components_ == PCA(0.99).fit(curved / levels).n_components_


def test_the_options_for_held_out_rows_and_refits_reach_the_model(run, curved):
    batches = np.arange(len(curved)) % 12
    pd.DataFrame({"batch": [f"b{number}" for number in batches]}).to_csv("meta.csv", index=False)
    earlier = LinearODIN(2).fit(curved)
    earlier.components_ *= -1
    earlier.save("earlier")
    printed = run(
        "fit data.npz -k auto -o model --solver ridge --meta meta.csv --groups batch "
        "--limit-level 0.95 --start-from earlier"
    )
    wanted = ODIN("auto", solver="ridge", limit_level=0.95, random_state=0)
    wanted.fit(curved, groups=batches, start_from=earlier)
    assert f"Chose k = {wanted.n_components_}. {wanted.n_components_reason_}" in printed
    assert printed.count("  ridge") == wanted.decoders_.count("ridge") > 0
    assert load("model").q_limit_ == pytest.approx(wanted.q_limit_)
    np.testing.assert_allclose(load("model").transform(curved), wanted.transform(curved), atol=1e-5)
    assert "About 5% of each" in run("transform model data.npz -o scores.csv --outliers")


def test_labels_reach_the_scores_and_stay_text(run, curved, tmp_path):
    names = ["=1+1", "@x", "-2.5", "007", 'a,"b"\nc', "+cmd"]
    pd.DataFrame(curved[:6], pd.Index(names, name="=id"), AXIS).to_csv("new.csv")
    run("fit data.npz -k 2 -o model --linear")
    run("transform model new.csv -o scores.csv")
    with (tmp_path / "scores.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == [
            "'=id",
            "'=1+1",
            "'@x",
            "-2.5",
            "007",
            names[4],
            "'+cmd",
        ]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit missing.npy -o new", "no file or folder"),
        ("fit data.npz -o nowhere/new", "cannot write nowhere/new"),
        ("fit data.npz -o .", "folder"),
        ("fit data.npz -o data.npz", "also an input"),
        ("fit data.npz -o new -k 37", "n_components=37"),
        ("fit data.npz -o new --linear --remove-mean", "--remove-mean does not apply"),
        ("fit data.npz -o model --linear --resume", "--resume would replace model"),
        ("fit data.npz -o new --scaling chanel", "must be channel, poisson or a file"),
        ("fit data.npz -o new --scaling narrow.npy", "one noise level for each channel"),
        ("fit data.npz -o narrow.npy --scaling narrow.npy", "also an input"),
        ("fit data.npz -o new --beta 0", "--beta does not apply with --model odin"),
        ("fit data.npz -o new --solver krylov", "solver must be one of 'auto'"),
        ("fit data.npz -o new --linear --solver ridge", "solver must be one of 'krylov'"),
        ("fit data.npz -o new --image-shape 30x40", "1,200 pixels, but there are 1,500"),
        ("fit data.npz -o new --groups day", "no variable 'day'"),
        ("fit data.npz -o model --start-from model", "also an input"),
        ("fit data.npz -o new --anchor heat", "no variable 'heat'"),
        ("fit data.npz -o new --meta meta.csv", "--meta needs --given, --anchor"),
        ("report model data.npz -o page.txt", "must end in .html"),
        ("report model data.npz -o page.html --meta none.csv", "no table at none.csv"),
        ("report model narrow.npy -o page.html", "35 channels"),
        ("fit nan.npy -o new --model polca", "NaN at row 3, channel 4"),
        ("fit data.npz -o new --model polca --weights nan.npy", "--weights does not apply"),
        ("fit data.npz -o new --weights narrow.npy", "got shape (1500, 35)"),
        ("fit data.npz -o new --given day", "no variable 'day'"),
        ("transform model data.npz -o nan.npy --weights nan.npy", "also an input"),
        ("transform model data.npz -o scores.csv --meta meta.csv", "no use for --meta"),
        ("denoise model data.npz -o clean.csv --hold heat=3", "and those are none"),
        ("transform data.npz data.npz -o scores.csv", "not an odin_fast model"),
        ("transform model narrow.npy -o scores.csv", "35 channels, but the model has 36"),
        ("transform model shifted.npz -o scores.csv", "channel 0 is at 405, not 400"),
        ("transform model data.npz -o scores.txt", ".csv or .npy"),
    ],
)
def test_errors_are_one_line_and_write_nothing(command, cause, run, curved, tmp_path):
    spoiled = curved.copy()
    spoiled[3, 4] = np.nan
    np.save("nan.npy", spoiled)
    np.save("narrow.npy", curved[:, 1:])
    np.savez("shifted.npz", x=curved, axis=AXIS + 5)
    run("fit data.npz -k 2 -o model --linear")
    before = sorted(tmp_path.iterdir())
    assert cause in run(command, status=1)
    assert sorted(tmp_path.iterdir()) == before


def test_anchors_classes_and_a_report_from_a_table(run, curved, tmp_path):
    lean = curved[:, 22] - curved[:, 13]
    table = pd.DataFrame({"lean": lean, "side": np.where(lean > 0, "right", "left")})
    table.mask(table.index.to_series() % 3 > 0, axis=0).to_csv("meta.csv", sep=";", decimal=",")
    assert "Latent 1 gives lean" in run(
        "fit data.npz -k2 -o m --epochs 1 --meta meta.csv --anchor lean"
    )
    np.testing.assert_allclose(load("m").transform(curved)[:, 0], lean, atol=1)
    assert "Latent 1 follows lean" in run("report m data.npz --meta meta.csv -o page.html")
    assert "It was trained to" in (tmp_path / "page.html").read_text()
    run("fit data.npz -k2 -o m --epochs 1 --model polca --meta meta.csv --classes side")
    assert "reconstruction / classification" in load("m").gradient_conflicts_


def test_polca_takes_several_labels_and_names_one_that_is_not_0_or_1(run, curved):
    lean, tall = curved[:, 22] - curved[:, 13], curved.max(1) > 150
    table = {"right": (lean > 0) * 1, "tall": tall * 1, "lean": lean}
    pd.DataFrame(table).to_csv("meta.csv", index=False)
    fit = "fit data.npz -k2 -o m --epochs 1 --model polca --meta meta.csv --classes right"
    run(f"{fit} --classes tall")
    assert "reconstruction / classification" in load("m").gradient_conflicts_
    assert "must be 0, 1 or NaN" in run(f"{fit} --classes lean", 1)


def test_tomorrows_run_is_checked_against_todays_model(run, curved):
    tomorrow = curved[:50].copy()
    tomorrow[7, 20] += 30
    np.save("tomorrow.npy", tomorrow)
    run("fit data.npz -k 5 -o model --linear")
    assert "Over the limit" in run("transform model tomorrow.npy -o scores.csv --outliers")
    scores, wanted = pd.read_csv("scores.csv"), analysis.outliers(load("model"), tomorrow)
    np.testing.assert_allclose(scores[wanted.columns], wanted.astype(float), rtol=1e-5)
    assert scores["q"].idxmax() == 7
    assert scores["q_high"][7] == 1


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "data.npy"])
    assert capsys.readouterr().err.count("\n") == 1


def test_info(run):
    assert "cpu backend: " in run("info")


def test_the_demo_gives_each_cause_a_latent_and_overwrites_nothing(run, tmp_path):
    (tmp_path / "odin-demo.html").write_text("mine")
    output = run("demo")
    assert (tmp_path / "odin-demo.html").read_text() == "mine"
    assert "Latent 2 follows temperature (K)" in (tmp_path / "odin-demo-2.html").read_text()
    for number, cause in enumerate(["laser power", "temperature", "background"], 1):
        assert f"Latent {number} follows {cause}" in output
    ours, pca = map(float, re.search(r"background.* r = (\S+).* r = (\S+)", output).groups())
    assert ours > 0.9 > 0.5 > pca


def test_fit_says_what_took_the_steps(run):
    fit = "fit data.npz -k 2 -o model --device cpu"
    assert "Stepper: native, on the " in run(f"{fit} --epochs 2")
    assert "Stepper: eager, as " in run(f"{fit} --epochs 1 --model vae")
    assert "Solver: krylov, on the " in run(f"{fit} --linear")


@pytest.mark.slow
def test_resuming_after_a_real_kill_and_a_real_ctrl_c(run, curved, tmp_path):
    fit = f"fit {tmp_path}/data.npz -k 2 --epochs 400 --device cpu -o {tmp_path}/"
    run(fit + "unbroken")
    wanted = load("unbroken").transform(curved)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # children inherit "ignore"
    for name, status in (("SIGINT", 130), ("SIGKILL", -signal.SIGKILL)):
        process = processes.start(*processes.PYTHON, "-m", "odin_fast", *(fit + name).split())
        processes.wait_for(tmp_path / f"{name}.checkpoint", process)
        process.send_signal(getattr(signal, name))
        processes.finish(process, status)
        if name == "SIGINT":
            assert load(name).stop_reason_ == "interrupted"
        else:
            assert not (tmp_path / name).exists()
        assert "Resuming" in run(f"{fit}{name} --resume")
        np.testing.assert_array_equal(load(name).transform(curved), wanted)
    signal.signal(signal.SIGINT, handler)


def test_a_model_never_replaces_a_data_file(run, tmp_path):
    (tmp_path / "day2.csv").write_text("1,2,3\n")
    assert "holds data" in run("fit data.npz -k2 --linear -o day2.csv", 1)
    assert (tmp_path / "day2.csv").read_text() == "1,2,3\n"
    for _ in range(2):
        run("fit data.npz -k2 --linear -o model.npz")


def test_repeated_samples_and_stray_text_that_is_not_used(run, curved):
    ids = pd.Index([f"S{row // 3}" for row in range(60)], name="sample")
    pd.DataFrame(curved[:60], ids, AXIS).to_csv("repeats.csv")
    table = {
        "heat": range(5, 45, 2),
        "salt": ["<0.5", *range(19)],
        "trace": ["<0.5"] * 8 + [*range(12)],
        "batch": ["7b", *np.arange(19) % 6],
    }
    pd.DataFrame(table, ids.unique()).to_csv("meta.csv")
    fit = "fit repeats.csv --meta meta.csv -o model --predict"
    for groups in "", "--groups sample":
        run(f"fit repeats.csv --linear -o linear{len(groups)} {groups}")
    assert load("linear0").q_limit_ == load("linear15").q_limit_
    assert "warning" not in run(f"{fit} heat")
    assert "warning" not in run(f"{fit} heat --groups batch")
    assert "but also '<0.5'" in run(f"{fit} trace", 1)
    assert "has '<0.5'" in run(f"{fit} salt --groups sample", 1)


def test_messages_name_flags_and_not_python_arguments(run, curved):
    table = pd.DataFrame(curved[:30], columns=AXIS)
    table.iloc[3, 4] = np.nan
    table.to_csv("gap.csv", index=False)
    message = run("fit gap.csv -o model --model polca", 1)
    assert all(flag in message for flag in ("--drop-bad-rows", "--skip-rows", "--keep-missing"))
    assert "=" not in message
    table.astype(object).fillna("header=True").to_csv("skip_rows.csv", index=False)
    assert "skip_rows.csv: line 5, column 5 has 'header=True'" in run("fit skip_rows.csv -o m", 1)
    assert "--label oven does not apply" in run("fit gap.csv -o model --label oven", 1)
    np.save("gap.npy", table)
    assert "use --preprocess FillGaps" in run("fit gap.npy -o model --model polca", 1)


@pytest.mark.parametrize("how", ["", "--linear", "--remove-mean"])
def test_files_are_given_and_spectra_are_moved_between_them(how, run, curved, tmp_path):
    for folder, shift in ("old", 0), ("new", 9 * np.sin(AXIS / 40) + 3):
        (tmp_path / folder).mkdir()
        np.save(f"{folder}/x.npy", curved[:300] + shift)
    np.save("old.npy", curved[:300]), np.save("new.npy", curved[:300] + shift)
    run(f"fit old.npy new.npy -k 4 --given file -o model {how}")
    run("denoise model old.npy --hold file=new.npy -o moved.npy")
    assert np.abs(np.load("moved.npy") - np.load("new.npy")).mean() < 0.15
    assert "never saw the class 'x.npy'" in run("transform model old/x.npy -o z.npy", 1)
    run("denoise model old/x.npy --given file=old.npy --hold file=new.npy -o again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), np.load("moved.npy"))
    run(f"fit old/x.npy new/x.npy -k 2 --given file -o model {how}")
    run("transform model old/x.npy new/x.npy -o z.npy")
    run("transform model new/x.npy -o alone.npy")
    np.testing.assert_array_equal(np.load("alone.npy"), np.load("z.npy")[300:])
    np.testing.assert_allclose(*np.split(np.load("z.npy"), 2), atol=1e-3)


def test_a_table_with_gaps_weights_and_a_given_column(run, curved):
    heat, random = np.arange(200) % 4, np.random.default_rng(0)
    table = pd.DataFrame(curved[:200] + np.outer(heat, np.cos(AXIS)), columns=AXIS)
    table.iloc[3, 4], table.iloc[9, 1:] = np.nan, np.nan
    table.to_csv("x.csv", index=False)
    pd.DataFrame({"oven": heat}).to_csv("meta.csv", index=False)
    np.save("weights.npy", weights := 1 + random.random(table.shape))
    data = "x.csv --meta meta.csv --weights weights.npy"
    said = run(f"fit {data} --given oven --classes oven -k 2 -o model")
    assert said.count("36 values were missing") == 1
    assert "too little is left of row 9 " in run(f"transform model {data} -o z.npy --outliers")
    with pytest.warns(UserWarning, match="row 9 "):
        wanted = load("model").transform(table.to_numpy(), given=heat, weights=weights)
    np.testing.assert_allclose(np.load("z.npy")[:, :2], wanted, atol=1e-9)
    assert "class '7'" in run(f"denoise model {data} --hold oven=7 -o clean.csv", 1)
    assert "row 9 (counting from 0), so they are left out" in run(f"report model {data} -o r.html")
    assert "Read 198 spectra" in run(f"modes model {data} --drop-bad-rows -o modes.csv")


def test_weights_in_the_files_that_people_keep(run, curved):
    x, names = curved[:60], pd.Index([f"s{row}" for row in range(60)], name="id")
    weights = 1 + np.random.default_rng(0).random(x.shape)
    np.savez("both.npz", flux=x, ivar=weights), np.save("rows.npy", weights[:, 0])
    for name, values in {"x": x, "w": weights, "mask": weights > 1.1}.items():
        pd.DataFrame(values, names, AXIS).to_csv(f"{name}.csv")
    pd.DataFrame(weights, names, AXIS)[::-1].to_csv("reversed.csv")
    for given, wanted in {
        "x.csv --weights w.csv": weights,
        "x.csv --weights rows.npy": weights[:, :1],
        "both.npz --key flux --weights both.npz --weights-key ivar": weights,
    }.items():
        run(f"fit {given} --linear -k 2 -o model")
        variances = LinearODIN(2).fit(x, weights=wanted).explained_variance_
        np.testing.assert_allclose(load("model").explained_variance_, variances, rtol=1e-4)
    assert "their 'id' is 's59'" in run("fit x.csv --weights reversed.csv -o model", 1)
    assert "cells such as 'True'" in run("fit x.csv --weights mask.csv -o model", 1)
    assert "--weights-key" in run("fit x.csv --weights both.npz -o model", 1)
