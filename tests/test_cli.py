import csv
import signal

import numpy as np
import pandas as pd
import pytest

from odin_fast import load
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


@pytest.mark.parametrize("how", ["--epochs 5", "--linear", "--linear --solver stiefel"])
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
        ("fit nan.npy -o new", "NaN at row 3, channel 4"),
        ("transform model nan.npy -o scores.csv", "--drop-bad-rows"),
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


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "data.npy"])
    assert capsys.readouterr().err.count("\n") == 1


def test_info(run):
    assert "cpu backend: " in run("info")


def test_the_demo_finds_intensity_and_temperature(run):
    output = run("demo")
    assert "Latent 1 follows intensity" in output
    assert "Latent 2 follows temperature" in output


@pytest.mark.slow
def test_resuming_after_a_real_kill_and_a_real_ctrl_c(run, curved, tmp_path):
    fit = f"fit {tmp_path}/data.npz -k 2 --epochs 50 -o {tmp_path}/"
    run(fit + "unbroken")
    checkpoint = tmp_path / "broken.checkpoint"
    command = *processes.PYTHON, "-m", "odin_fast", *(fit + "broken --resume").split()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # children inherit "ignore"
    for sent, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        checkpoint.unlink(missing_ok=True)
        process = processes.start(*command)
        processes.wait_for(checkpoint, process)
        process.send_signal(sent)
        processes.finish(process, status)
        assert load("broken").stop_reason_ == "interrupted"
        if sent == signal.SIGKILL:
            assert "Resuming" in run(fit + "broken --resume")
    signal.signal(signal.SIGINT, handler)
    np.testing.assert_array_equal(
        *(load(name).transform(curved) for name in ("broken", "unbroken"))
    )
