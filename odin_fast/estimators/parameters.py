"""What a model's parameters may be, alone and together."""

from typing import Any

import numpy as np
from torch import nn

from odin_fast.estimators.base import is_count, is_number
from odin_fast.estimators.codec import Network, ends_in_sigmoid
from odin_fast.nn import MLP, Conv, penalty

_FOR_SIGMOID = "for a decoder that ends in a sigmoid"


def check_shared(model: Any, network: Network) -> None:
    require, k = model._require, model.n_components
    model._require_choice("scaling", None, "channel", "poisson")
    model._require_choice("schedule", "cosine", "step")
    model._require_choice("precision", "auto", "float32", "bfloat16")
    require("n_components", is_count(k), "a positive integer")
    require("batch_size", is_count(model.batch_size), "a positive integer")
    require("epochs", model.epochs is None or is_count(model.epochs), "a positive integer or None")
    require("learning_rate", is_number(model.learning_rate, 1e-300), "positive")
    require("validation_fraction", is_number(model.validation_fraction, 0, 1), "from 0 to below 1")
    has_size = model.subspace not in ("auto", None)
    if has_size:
        is_enough = is_count(model.subspace) and model.subspace >= k
        require("subspace", is_enough, "'auto', None, or at least n_components")

    if not isinstance(network, MLP | Conv):
        is_pair = isinstance(network, tuple | list) and len(network) == 2
        is_pair = is_pair and all(isinstance(module, nn.Module) for module in network)
        require("network", is_pair, "an MLP, a Conv or a pair of modules")
    if isinstance(network, Conv):
        require("subspace", not has_size, "None for images")
    if ends_in_sigmoid(network, k):
        require("subspace", not has_size, f"None {_FOR_SIGMOID}")
        for name in ("scaling", "remove_mean"):
            require(name, not getattr(model, name), f"off {_FOR_SIGMOID}")


def check_odin(odin: Any, network: Network) -> None:
    require, k = odin._require, odin.n_components
    odin._require_choice("init", "linear", "random")
    odin._require_choice("prefixes", "auto", "exact", "sampled")
    odin._require_choice("penalty", *penalty.KINDS)
    for name in ("orth_weight", "tether"):
        require(name, is_number(getattr(odin, name), 0), "at least 0")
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
    if ends_in_sigmoid(network, k):
        require("init", odin.init == "random", f"'random' {_FOR_SIGMOID}")
        require("stiefel", not odin.stiefel, f"off {_FOR_SIGMOID}")
