import errno
import os
import pickle

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from torch.utils._pytree import tree_map_only

from odin_fast import ODIN, LinearODIN, analysis, load
from odin_fast.io import archive
from odin_fast.nn import MLP


@pytest.fixture
def saved(curved, tmp_path):
    LinearODIN(3).fit(curved).save(tmp_path / "model")
    return tmp_path / "model"


def test_a_linear_model_comes_back_whole(curved, tmp_path):
    frame = pd.DataFrame(curved, columns=[f"c{i}" for i in range(36)])
    model = LinearODIN(3, whiten=True, random_state=np.int64(3)).partial_fit(frame[:500])
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_equal(
        *(tree_map_only(torch.Tensor, np.array, vars(m)) for m in (loaded, model))
    )
    np.testing.assert_array_equal(
        *(m.partial_fit(frame[500:]).transform(frame) for m in (loaded, model))
    )


def test_a_model_from_a_gpu_runs_without_one(saved, curved):
    wanted = load(saved).set_params(device="cpu").transform(curved)
    load(saved).set_params(device=torch.device("cuda:99")).save(saved)
    np.testing.assert_array_equal(load(saved).transform(curved), wanted)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: flip(data, len(data) - 9),
        lambda data: flip(data, 6),
        lambda data: data.replace(b"krylov", b"krylow"),
        lambda data: pickle.dumps(LinearODIN()),
    ],
    ids=["empty", "cut-short", "a-weight", "the-length", "the-header", "a-pickle"],
)
def test_damage_is_named(damage, saved):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match="damaged"):
        load(saved)


def test_newer_and_foreign_files_are_named(saved, monkeypatch):
    header, tensors = archive.read(saved, "model")
    with monkeypatch.context() as future:
        future.setitem(archive.VERSIONS, "model", 99)
        archive.write(saved, "model", header, tensors)
    with pytest.raises(ValueError, match=r"version 99, which is newer.*upgrade"):
        load(saved)
    archive.write(saved, "model", header | {"class": "Later"}, tensors)
    with pytest.raises(ValueError, match="Later, which needs a newer"):
        load(saved)
    safetensors.torch.save_file(tensors, saved)
    with pytest.raises(ValueError, match="not an odin_fast model"):
        load(saved)


def test_a_failed_write_leaves_the_previous_model_whole(saved, curved, monkeypatch):
    def disk_is_full(_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match="No space"):
        LinearODIN(1).fit(curved).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"type": "MLP", "hidden": [10**6, 10**6]}, "far larger"),
        ({"type": "MLP", "hidden": [1] * 10**5}, "far larger"),
        ({"type": "Later"}, "type 'Later', which needs a newer"),
        ({"type": "MLP", "dropout": 0.1}, "MLP's dropout, which needs a newer"),
        ({"hidden": [3]}, "header is not a model's"),
    ],
)
def test_a_header_is_checked_before_anything_is_allocated(network, cause, saved, curved):
    ODIN(2, epochs=1, solver="adam").fit(curved[:100]).save(saved)
    header, tensors = archive.read(saved, "model")
    header["parameters"]["network"] = network
    archive.write(saved, "model", header, tensors)
    with pytest.raises(ValueError, match=cause):
        load(saved)


def test_saving_keeps_a_files_mode_and_a_full_disk_names_the_file(saved, monkeypatch):
    def too_large(_):
        raise OSError(errno.EFBIG, "File too large")

    saved.chmod(0o600)
    load(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr(os, "fsync", too_large)
    with pytest.raises(OSError, match=f"{saved.name}: File too large"):
        load(saved).save(saved)


@pytest.mark.parametrize(
    "change",
    [
        {"remove_mean": True},
        {"network": MLP(activation="relu")},
        {"ensemble": True},
        {"init": "linear"},
    ],
    ids=str,
)
def test_options_set_after_the_fit_do_not_change_the_saved_model(change, curved, tmp_path):
    model, path = ODIN(2, init="random", epochs=1).fit(curved[:200]), tmp_path / "model"
    wanted = model.transform(curved)
    for _ in range(2):
        model.set_params(**change).save(path)
        model = load(path)
        np.testing.assert_array_equal(model.transform(curved), wanted)


@pytest.mark.parametrize("whiten", [False, True])
def test_t_squared_is_the_same_however_whitening_is_set_later(whiten, curved, tmp_path):
    model = LinearODIN(3, whiten=whiten).fit(curved)
    wanted = analysis.outliers(model, curved)["t2"]
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        np.testing.assert_allclose(
            analysis.outliers(each.set_params(whiten=not whiten), curved)["t2"], wanted, 1e-9
        )


def test_a_subclass_of_a_network_is_given_again(curved, tmp_path):
    class Mine(MLP):
        pass

    model = ODIN(2, network=Mine((7,)), init="random", epochs=1).fit(curved[:200])
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"load\(path, network=Mine"):
        load(tmp_path / "model")
    loaded = load(tmp_path / "model", network=Mine((7,)))
    np.testing.assert_array_equal(loaded.transform(curved), model.transform(curved))
