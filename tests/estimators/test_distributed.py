"""Two real processes, over gloo on the loopback interface."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

from odin_fast import ODIN, LinearODIN, load
from tests import processes
from tests.estimators import two_ranks

pytestmark = pytest.mark.slow
WAYS = "gathered", "shared"


@pytest.fixture(scope="module")
def ranks(curved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    np.save(folder / "x.npy", curved)
    processes.finish(processes.start(*processes.TWO_RANKS, "-m", two_ranks.__name__, folder))
    return [dict(np.load(folder / f"rank{rank}.npz")) for rank in (0, 1)]


def test_all_ranks_end_with_the_same_bits(ranks):
    for name in ranks[0].keys() - {"error"}:
        np.testing.assert_array_equal(ranks[0][name], ranks[1][name])


@pytest.mark.parametrize("name", ["krylov", "stiefel", "empty shard"])
def test_linear_results_match_one_process(name, ranks, curved):
    alone = LinearODIN(3, solver=name.replace("empty shard", "krylov")).fit(curved)
    np.testing.assert_allclose(ranks[0][name], alone.components_, atol=2e-6)


def test_solved_decoders_and_their_splits_match_one_process(ranks, curved):
    for name, alone in two_ranks.solve_decoders(curved, 1).items():
        np.testing.assert_allclose(ranks[0][name], alone, rtol=0.01, err_msg=name)


def test_preprocessing_and_tiles_match_one_process(ranks, curved):
    for name, alone in two_ranks.preprocessed(curved, 1).items():
        np.testing.assert_allclose(ranks[0][name], alone, rtol=1e-4, err_msg=name)


def test_gaps_weights_and_given_variables_match_one_process(ranks, curved):
    for name, alone in two_ranks.with_extras(curved, 1).items():
        np.testing.assert_allclose(ranks[0][name], alone, rtol=1e-3, err_msg=name)


def test_the_gradient_is_that_of_the_global_batch(ranks, curved):
    alone = two_ranks.gradient(curved[:100], 100)
    np.testing.assert_allclose(ranks[0]["gradient"], alone, atol=1e-7 * np.abs(alone).max())
    alone = two_ranks.penalty_gradient(curved[:100])
    np.testing.assert_allclose(
        ranks[0]["penalty's gradient"], alone, atol=1e-7 * np.abs(alone).max()
    )
    alone = two_ranks.decoder_gradient(curved[:100], 100)
    np.testing.assert_allclose(
        ranks[0]["decoder's gradient"], alone, atol=1e-5 * np.abs(alone).max()
    )


@pytest.mark.parametrize(("way", "stepper"), [("gathered", "native"), ("shared", "eager")])
@pytest.mark.parametrize("name", ["odin", "odin, empty shard"])
def test_training_on_uneven_shards_learns(way, stepper, name, ranks):
    assert ranks[0][f"{way}: {name} gain"][0] < 0.7
    assert str(ranks[0][f"{way}: {name} stepper"]).startswith(stepper)


@pytest.mark.parametrize("name", ["odin", "odin, empty shard"])
def test_ranks_that_gather_their_rows_take_the_steps_of_one_process(name, ranks, curved):
    alone = ODIN(2, random_state=0, device="cpu", **two_ranks.TRAINING).fit_transform(curved)
    np.testing.assert_allclose(ranks[0][f"gathered: {name}"], alone, atol=0.03)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["ODIN, uneven", "ODIN, empty"])
def test_anchors_use_all_ranks_labels(way, name, ranks, curved):
    lean = curved[:, 22] - curved[:, 13]
    np.testing.assert_allclose(ranks[0][f"{way}: {name}"][:, 0], lean, atol=1)


@pytest.mark.parametrize("way", WAYS)
def test_one_ranks_callback_stops_all(way, ranks):
    assert ranks[0][f"{way}: stopped by one rank"] == "stopped"


def test_one_ranks_infinity_stops_all(ranks):
    assert "another rank" in str(ranks[0]["error"])
    assert "row 1116, channel 6" in str(ranks[1]["error"])


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the ranks through /proc")
def test_a_dead_rank_ends_the_job_and_resuming_finishes_it(curved, tmp_path):
    np.save(tmp_path / "x.npy", curved)
    fit = (
        *processes.TWO_RANKS,
        "-m",
        "odin_fast",
        "fit",
        tmp_path / "x.npy",
        "-k2",
        "--epochs=400",
        "-o",
        tmp_path / "model",
    )
    job = processes.start(*fit)
    processes.wait_for(tmp_path / "model.checkpoint", job)
    os.kill(
        int(Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()[-1]),
        signal.SIGKILL,
    )
    processes.finish(job, status=1)
    assert not (tmp_path / "model").exists()

    output = processes.finish(processes.start(*fit, "--resume"))
    assert output.count("Resuming") == output.count("Saved") == 1
    model = load(tmp_path / "model")
    assert model.prefix_errors_[0] < 0.5 * model.pca_prefix_errors_[0]
