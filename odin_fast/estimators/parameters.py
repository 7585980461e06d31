"""What a model's parameters may be, alone and together."""

import numbers
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from odin_fast.model.codec import Network, ends_in_sigmoid
from odin_fast.nn import MLP, Conv, penalty
from odin_fast.preprocessing.chain import Chain
from odin_fast.rows.host import on_host
from odin_fast.rows.scaling import Scaling

_FOR_SIGMOID = "for a decoder that ends in a sigmoid"


def is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 1


def is_number(value: object, low: float, high: float = np.inf) -> bool:
    """From `low` up to, but not including, `high`."""
    return isinstance(value, numbers.Real) and low <= float(value) < high


def is_fraction(value: object) -> bool:
    return is_number(value, 1e-300, 1)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def least_latents(n_components: Any) -> int:
    """As far as is known before the rows have been read."""
    return int(n_components) if is_count(n_components) else 1


def require_of(model: Any, name: str, holds: bool, rule: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {rule}, got {getattr(model, name)!r}")


def require_choice(model: Any, name: str, *choices: object) -> None:
    value = getattr(model, name)
    is_choice = np.ndim(value) == 0 and value in choices
    require_of(model, name, is_choice, f"one of {', '.join(map(repr, choices))}")


def require_weights(model: Any, *names: str) -> None:
    for name in names:
        require_of(model, name, is_number(getattr(model, name), 0), "at least 0")


def require_real(dtype: torch.dtype) -> torch.dtype:
    if dtype not in (torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float32 or torch.float64, got {dtype!r}")
    return dtype


def require_level(model: Any) -> None:
    require_of(model, "limit_level", is_number(model.limit_level, 0.5, 1), "from 0.5 to below 1")


def chosen_device(wanted: Any, data: Any = None, *, or_cpu: bool = False) -> torch.device:
    """`"auto"` follows data that is on a GPU. `or_cpu` lets the CPU stand in for a missing GPU."""
    if wanted == "auto":
        is_on_gpu = isinstance(data, torch.Tensor) and data.is_cuda
        wanted = data.device if is_on_gpu else "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(wanted) if isinstance(wanted, str | torch.device) else None
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'auto', 'cpu' or a CUDA device, got {wanted!r}")
    if device.type == "cuda" and (device.index or 0) < torch.cuda.device_count():
        return torch.empty(0, device=device).device  # with its index
    if device.type == "cpu" or or_cpu:
        return torch.device("cpu")
    raise ValueError(f"device is {wanted!r}, but torch has no such GPU here")


def chosen_scaling(model: Any, chain: Chain) -> Scaling:
    """Noise levels may be given for the channels before the preprocessing, or after."""
    width = len(chain.channels().positions)
    given, rule = model.scaling, f"None, 'channel', 'poisson' or {width} noise levels"
    if given is None or isinstance(given, str):
        require_of(model, "scaling", given in (None, "channel", "poisson"), rule)
        return cast(Scaling, given)
    levels = np.asarray(on_host(given))
    if levels.shape == chain.given.positions.shape and (left := chain.selected(levels)) is not None:
        levels = left
    if levels.shape != (width,) or levels.dtype.kind not in "fiu":
        raise ValueError(f"scaling must be {rule}, got {levels.dtype} of shape {levels.shape}")
    for channel in np.flatnonzero(~(np.isfinite(levels) & (levels > 0))):
        raise ValueError(
            f"scaling's noise levels must be positive, but that of channel {channel} (counting "
            f"from 0) is {levels[channel]}"
        )
    return torch.from_numpy(levels.astype(np.float64))


def check_shared(model: Any, network: Network) -> None:
    require, k = partial(require_of, model), model.n_components
    require_choice(model, "schedule", "cosine", "step")
    require_choice(model, "precision", "auto", "float32", "bfloat16")
    is_valid = is_count(k) or is_fraction(k) or is_auto(k)
    require("n_components", is_valid, "a positive integer, a fraction or 'auto'")
    require_level(model)
    require("batch_size", is_count(model.batch_size), "a positive integer")
    require("epochs", model.epochs is None or is_count(model.epochs), "a positive integer or None")
    require("learning_rate", is_number(model.learning_rate, 1e-300), "positive")
    is_shrinking = is_number(model.weight_decay, 0, 1 / model.learning_rate)
    require("weight_decay", is_shrinking, "from 0 to below 1 / learning_rate")
    require("validation_fraction", is_number(model.validation_fraction, 0, 1), "from 0 to below 1")
    has_size = model.subspace not in ("auto", None)
    if has_size:
        is_enough = is_count(model.subspace) and model.subspace >= least_latents(k)
        require("subspace", is_enough, "'auto', None, or at least n_components")

    if not isinstance(network, MLP | Conv):
        is_pair = isinstance(network, tuple | list) and len(network) == 2
        is_pair = is_pair and all(isinstance(module, nn.Module) for module in network)
        require("network", is_pair, "an MLP, a Conv or a pair of modules")
        require("n_components", is_count(k), "an integer for your own modules")
    if isinstance(network, Conv):
        require("subspace", not has_size, "None for images")
    if ends_in_sigmoid(network, least_latents(k)):
        require("subspace", not has_size, f"None {_FOR_SIGMOID}")
        require("scaling", model.scaling is None, f"off {_FOR_SIGMOID}")
        require("remove_mean", not model.remove_mean, f"off {_FOR_SIGMOID}")


def check_odin(odin: Any, network: Network) -> None:
    require, k = partial(require_of, odin), odin.n_components
    require_choice(odin, "init", "linear", "random")
    require_choice(odin, "solver", "auto", "ridge", "adam")
    if odin.solver == "ridge":
        for name, unused in (
            ("init", "linear"),
            ("ensemble", False),
            ("stiefel", False),
        ):
            is_unused = getattr(odin, name) == unused
            require(name, is_unused, f"{unused!r} with solver='ridge', which trains nothing")
        require("network", network == MLP(), "None with solver='ridge', which trains nothing")
    require_choice(odin, "prefixes", "auto", "exact", "sampled")
    require_choice(odin, "penalty", *penalty.KINDS)
    require_weights(odin, "orth_weight", "tether")
    if odin.prefix_weights is not None or odin.anchors is not None:
        require("n_components", is_count(k), "an integer with prefix_weights or anchors")
    if (weights := odin.prefix_weights) is not None:
        are_numbers = np.shape(weights) == (k,) and all(is_number(w, 0) for w in weights)
        require("prefix_weights", are_numbers and any(weights), f"{k} numbers from 0 up, not all 0")
    if (anchors := odin.anchors) is not None:
        are_latents = np.ndim(anchors) == 1 and all(a in range(k) for a in anchors)
        are_distinct = are_latents and len(set(anchors)) == len(anchors)
        require("anchors", are_distinct, f"a list of different latents, from 0 to {k - 1}")
        require("stiefel", not (odin.stiefel and len(anchors)), "off with anchors")
    if odin.ensemble:
        require("ensemble", isinstance(network, MLP | Conv), "off for your own modules")
        require("prefixes", odin.prefixes != "sampled", "'exact' for an ensemble")
    if ends_in_sigmoid(network, least_latents(k)):
        require("init", odin.init == "random", f"'random' {_FOR_SIGMOID}")
        require("stiefel", not odin.stiefel, f"off {_FOR_SIGMOID}")
