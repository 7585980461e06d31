"""Run by torchrun: fits on uneven shards, and leaves each rank's results in a folder."""

import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist

from odin_fast import ODIN, POLCA, BetaVAE, LinearODIN, ODINClassifier, ODINRegressor
from odin_fast.nn import MLP, DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.objectives import Batch, OdinObjective
from odin_fast.preprocessing import SNV, Despike, FillGaps
from odin_fast.rows.group import Group
from odin_fast.rows.spectra import Spectra
from odin_fast.training import feed
from odin_fast.training.eager import average_gradients

NETWORK = MLP((24, 24))
TRAINING = {"network": NETWORK, "epochs": 10, "batch_size": 128, "learning_rate": 0.01}


def gradient(x, rows):
    """On this rank's part of a batch of so many rows."""
    torch.manual_seed(0)
    decoder = DendriticDecoder(NETWORK.decoder(36, 3), 3, chunk_bytes=2000)
    objective = OdinObjective(NETWORK.encoder(36, 3), decoder, OrthogonalityPenalty(3), 50.0)
    batch = Batch(torch.tensor(x / 100, dtype=torch.float64), None, None, None)
    objective.double()(batch, rows, Group.current()).backward()
    average_gradients(objective, Group.current())
    return torch.cat([parameter.grad.flatten() for parameter in objective.parameters()]).numpy()


def penalty_gradient(x):
    """As in a user's own model."""
    torch.manual_seed(0)
    layer = torch.nn.Linear(36, 3).double()
    model = torch.nn.parallel.DistributedDataParallel(layer) if dist.is_initialized() else layer
    OrthogonalityPenalty(3, distributed=True)(model(torch.tensor(x).double())).backward()
    return layer.weight.grad.numpy()


def decoder_gradient(x, rows):
    """Through `forward`, in chunks. DDP takes the mean over the ranks of their sums."""
    torch.manual_seed(0)
    decoder, x = (
        DendriticDecoder(NETWORK.decoder(36, 3), 3, chunk_bytes=2000),
        torch.tensor(x / 100),
    )
    model = torch.nn.parallel.DistributedDataParallel(decoder) if dist.is_initialized() else decoder
    (model(x[:, 10:13], target=x) * Group.current().size / rows).backward()
    return torch.cat([parameter.grad.flatten() for parameter in decoder.parameters()]).numpy()


def fit_networks(x, rank):
    own, all_or_none, results = np.split(x, [1111])[rank], x[: len(x) * rank], {}
    for name, shard in (("odin", own), ("odin, empty shard", all_or_none)):
        model = ODIN(2, random_state=rank, **TRAINING).fit(shard)
        results[name], results[f"{name} stepper"] = model.transform(x), model.stepper_
        results[f"{name} gain"] = model.prefix_errors_ / model.pca_prefix_errors_
    torch.manual_seed(rank)
    encoder = torch.nn.Sequential(
        torch.nn.Linear(36, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 2)
    )
    model = ODIN(2, network=(encoder, torch.nn.Linear(2, 36)), init="random", epochs=2).fit(own)
    results["batch norm"] = model.transform(x)
    results["untrained"] = model.fit(own, callback=lambda entry: True).transform(x)
    model = ODIN(2, **TRAINING).fit(own, callback=lambda entry: rank == 1 and entry["step"] > 0)
    results["stopped by one rank"] = model.stop_reason_
    lean = x[:, 22] - x[:, 13]
    for name, split in (("uneven", 1111), ("empty", 0)):
        shard, y = np.split(x, [split])[rank], np.split(lean, [split])[rank]
        short = TRAINING | {"epochs": 1, "random_state": 0}
        sides = np.where(y > 0, "right", "left" if rank else "other")
        for model in (
            ODIN(2, anchors=[0], **short).fit(shard, y),
            POLCA(2, classification_weight=1, **short).fit(shard, sides),
            BetaVAE(2, **short).fit(shard),
        ):
            results[f"{type(model).__name__}, {name}"] = model.transform(x)
            results[f"{type(model).__name__}, {name}, limit"] = model.q_limit_
    return results


def solve_decoders(x, rank):
    """With groups and copies that lie on both ranks."""
    rows, groups = np.r_[x[:300], x[:50]], np.arange(350) % 70
    own = np.split(np.arange(350), [250])[rank] if dist.is_initialized() else np.arange(350)
    results = {}
    for name, shard in (("uneven", own), ("empty", np.arange(350 * rank))):
        for model in (ODIN("auto", solver="ridge"), LinearODIN(2)):
            model.fit(rows[shard], arrangement="unordered")
            model.fit(rows[shard], groups=groups[shard], start_from=model)
            decoded = model.inverse_transform(model.transform(x[-9:])[:, :1])
            results[f"{type(model).__name__} solved, {name}"] = np.r_[
                decoded.ravel(), model.prefix_errors_, model.t2_limit_
            ]
    return results


def preprocessed(x, rank):
    """A map with gaps and spikes, of which one rank may have nothing."""
    values, axis = x[:600].astype(float), np.linspace(400, 750, 36)
    values[::50, 7], values[5::60, 20] = np.nan, 1e6
    whole, results = Spectra(values, axis, positions=np.c_[np.divmod(np.arange(600.0), 30)]), {}
    shards = whole.shard(rank, 2), whole.shard(0, 1 if rank else 601)
    own = np.split(np.arange(150), [40])[rank] if dist.is_initialized() else np.arange(150)
    named, tops = pd.DataFrame(x[own], [f"S{row // 2}" for row in own]), x[own].max(1)
    calibration = ODINRegressor(2).fit(named, np.where(own == 100, -999, tops), exclude="S3")
    results["calibrated"] = np.r_[calibration.predict(x[-5:]), calibration.set_aside_]
    kinds = np.where(own < 140, np.where(tops > 150, "high", "low"), "late")
    results["classified"] = ODINClassifier(2).fit(named, kinds).predict_proba(x[-5:]).ravel()
    for name, own in zip(
        ("halves", "empty"), shards if dist.is_initialized() else [whole] * 2, strict=True
    ):
        model = LinearODIN(2, preprocessing=[FillGaps(), Despike(), SNV()]).fit(own)
        results[f"preprocessed {name}"] = np.r_[
            model.explained_variance_, model.q_limit_, [*model.repairs_.values()]
        ]
    return results


def with_extras(x, rank):
    """Only one rank has gaps, or a certain class; and one may have nothing."""
    site, random = np.repeat(["a", "b", "c"], 200), np.random.default_rng(0)
    values, heat, results = x[:600] + 9.0 * (site == "c")[:, None], random.random(600), {}
    values[500::7, 10:14], values[550] = np.nan, np.nan
    for name, split, weights in ("gaps", 350, None), ("empty", 0, 1 + random.random((600, 36))):
        own = np.split(np.arange(600), [split])[rank] if dist.is_initialized() else np.arange(600)
        how = {"given": {"site": site[own], "heat": heat[own]}}
        for model in ODIN(2), LinearODIN(2):
            model.fit(values[own], weights=None if weights is None else weights[own], **how)
            z = model.transform(values[500:509], given={"site": "c", "heat": 0.5})
            decoded = model.inverse_transform(z, given={"site": "a", "heat": 0.5})
            results[f"{type(model).__name__}, {name}"] = np.r_[
                decoded.ravel(), model.prefix_errors_, model.set_aside_
            ]
    return results


if __name__ == "__main__":
    dist.init_process_group("gloo")
    folder, rank = Path(sys.argv[1]), dist.get_rank()
    x = np.load(folder / "x.npy")
    own, all_or_none = np.split(x, [1111])[rank], x[: len(x) * rank]
    results = {
        solver: LinearODIN(3, solver=solver).fit(own).components_
        for solver in ("krylov", "stiefel")
    }
    results["empty shard"] = LinearODIN(3).fit(all_or_none).components_
    results["gradient"] = gradient(np.split(x[:100], [70])[rank], 100)
    results["penalty's gradient"] = penalty_gradient(np.split(x[:100], [70])[rank])
    results["decoder's gradient"] = decoder_gradient(np.split(x[:100], [70])[rank], 100)
    if rank == 0:  # as when one rank validates; an exchange would hang it, or mix up the later ones
        OrthogonalityPenalty(3, distributed=True).eval()(torch.tensor(x[:, :3]))
    results |= solve_decoders(x, rank) | preprocessed(x, rank) | with_extras(x, rank)
    results |= {f"gathered: {name}": value for name, value in fit_networks(x, rank).items()}
    with mock.patch.object(feed, "_MOST_RESIDENT_VALUES", 0):  # too many rows to gather
        results |= {f"shared: {name}": value for name, value in fit_networks(x, rank).items()}
    with mock.patch.multiple(feed, _MOST_RESIDENT_VALUES=500 * 32, _MOST_DRAWN_VALUES=2**13):
        results["only one rank streams"] = ODIN(2, **TRAINING).fit(own).transform(x)
    own[5, 6] = np.inf if rank else 0
    try:
        LinearODIN(3).fit(own)
    except ValueError as error:
        results["error"] = str(error)
    np.savez(folder / f"rank{rank}.npz", **results)
    dist.destroy_process_group()
