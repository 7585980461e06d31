"""Updates what earlier releases saved, as it is read. No other code knows of old versions.

docs/model-file.md says what each version holds.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from odin_fast.io import archive
from odin_fast.model import calibration_file
from odin_fast.model.blend import Blend, Neighbourhood
from odin_fast.model.calibration import Record, Spread
from odin_fast.model.limits import LEVEL
from odin_fast.rows.scaling import faint_level

Header = dict[str, Any]
Tensors = dict[str, Tensor]
_OF_A_TARGET = "centre", "slopes", "offset", "axes", "knots", "heights", "measured", "predicted"


def model(header: Header, tensors: Tensors) -> None:
    """In place."""
    if header["version"] >= 3:
        return
    kind, parameters, attributes = header["class"], header["parameters"], header["attributes"]
    added: Header = {"n_components_reason_": None, "axis_unit_": None, "repairs_": {}, "_steps": []}
    if "q_limit_" in attributes:
        added |= {"_limit_level": LEVEL, "_limit_rows": None}
    if kind == "ODIN":  # all were trained, and had one decoder, before there was a choice
        parameters.setdefault("solver", "adam")
        is_linear = parameters.get("init", "linear") == "linear" and attributes["best_step_"] == 0
        added["decoders_"] = ["linear" if is_linear else "network"] * attributes["n_components_"]
    if kind in ("LinearODIN", "ODINRegressor"):
        tensors.setdefault("attribute._checked", torch.empty(0, 1, dtype=torch.float64))
    if kind == "ODINRegressor":
        added |= {"_ids": [""], "_history": [None, []]}
        scale = tensors.get("attribute.scale_", torch.ones(()).double())
        for j in range(len(attributes["target_names_"])):
            own = {k: tensors.pop(f"network.target.{j}.{k}") for k in _OF_A_TARGET}
            own = _calibration(own, attributes, scale)
            tensors |= {f"network.target.{j}.{key}": values for key, values in own.items()}
    header["attributes"] = added | attributes
    tensors["attribute.set_aside_"] = torch.empty(0, dtype=torch.int64)
    tensors.pop("attribute._fingerprints", None)  # for refits that took over its weights


def _calibration(old: Tensors, attributes: Header, scale: Tensor) -> Tensors:
    """Its intervals have one width, its samples have no IDs, and it kept no PLS."""
    centre, measured, predicted = old["centre"], old.pop("measured"), old.pop("predicted")
    new = old | {key: old[key][..., None] for key in ("slopes", "offset", "heights")}
    span, nothing = torch.stack(measured.aminmax()), torch.full_like(measured, torch.nan)
    spread = Spread(span, span.new_tensor([1, 0, 0, 0]), (measured - predicted).abs().sort().values)
    zeros = torch.zeros(len(measured), dtype=torch.int64)
    unknown = zeros, zeros, zeros.to(torch.int8), zeros - 1
    record = Record(*unknown, measured, predicted, nothing, torch.ones_like(nothing))
    pls = Blend.linear(centre, torch.zeros_like(new["slopes"]), span.new_tensor([torch.nan]))

    # Its distance is 1 at the limit of Q, and at the widest gap between two knots.
    rank = min(attributes["n_components_"], old["axes"].shape[1])
    axes, knots = old["axes"][:, :rank] * scale[..., None], old["knots"][:, :rank]
    weights = 1 / knots.std(0).clamp(min=1e-150)
    weights /= torch.cdist(knots * weights, knots * weights).kthvalue(2).values.max().clamp(min=1)
    root, lengths = max(attributes["q_limit_"], 1e-300) ** 0.5, axes.norm(dim=0)
    is_partial = len(attributes["target_names_"]) > 1 and len(measured) < attributes["n_samples_"]
    limit = span.new_tensor(1 if is_partial else torch.inf)
    gains = (1 / (scale * root)).expand_as(centre)
    near = Neighbourhood(
        centre, gains, axes / lengths, weights * lengths * root, knots * weights, limit
    )
    for key, part in {"spread.": spread, "record.": record, "pls.": pls, "near.": near}.items():
        new |= archive.with_prefix(key, calibration_file.tensors(part))
    return new | {"span": span}


def checkpoint(header: Header, tensors: Tensors) -> dict[str, Any]:
    """In place. Returns any further options that finding its subspace again will need."""
    if header["version"] >= 3:
        return {}
    run, has_start = header["run"], "start.mean" in tensors
    had_no_solve = run.pop("before ridge", True)
    run.setdefault("weight_decay", 0.0)
    if had_no_solve:
        run.pop("solver", None)
        run |= {"groups": False, "arrangement": True}  # which says whether it is a series
    # The solve was only for the default network, and it followed the training.
    is_solved = run.get("solver", "adam") == "auto" and run["network"] is None
    is_solved = is_solved and run["init"] == "linear" and not run["ensemble"]
    run["options"] = {
        "seed": run.pop("seed"),
        "solver": "auto" if is_solved else "adam",
        "seeks_replicates": not had_no_solve,
        "samples": None,
        "most_steps": 2000,
        "insists_on_training": True,
        "keeps_ties": False,
        "starts_from_pca": True,
    }
    if has_start:
        if run.get("anchors"):  # its digest of the variables hangs on its own regression
            del run["data"]
        is_null, rank = tensors["start.is_null"], len(tensors["start.variances"])
        tensors["start.is_null"] = is_null[np.arange(rank).clip(max=len(is_null) - 1)]
        tensors["start.set_aside"] = torch.empty(0, dtype=torch.int64)
        return {}

    run["data size"] = run.pop("data")[:2]  # its digest of the data hangs on its own rounding
    options: dict[str, Any] = {"sets_aside": False, "subspace_passes": 20}
    is_corrected = (
        run.get("init") == "linear" and (run["network"] or {}).get("type", "MLP") == "MLP"
    )
    if run["subspace"] == "auto" and is_corrected:
        options["subspace"] = len(tensors["current.encoder.path.input_scale"])
    if run["scaling"] == "poisson":
        options["scaling"] = _shot_noise_in_version_1
    return options


def _shot_noise_in_version_1(mean: Tensor, variance: Tensor) -> Tensor:
    return mean.clamp(min=faint_level(mean)).sqrt()
