"""What `ODIN`'s parameters may be, alone and together."""

from typing import Any

import numpy as np
from torch import nn

from odin_fast.estimators.autoencoder import Network, ends_in_sigmoid
from odin_fast.estimators.base import is_count, is_number
from odin_fast.nn import MLP, Conv, penalty

_CHOICES = {
    "init": ("linear", "random"),
    "prefixes": ("auto", "exact", "sampled"),
    "penalty": penalty.KINDS,
    "scaling": (None, "channel", "poisson"),
    "schedule": ("cosine", "step"),
    "precision": ("auto", "float32", "bfloat16"),
}


def check_parameters(odin: Any, network: Network) -> None:
    require, k, weights = odin._require, odin.n_components, odin.prefix_weights
    for name, choices in _CHOICES.items():
        odin._require_choice(name, *choices)
    require("n_components", is_count(k), "a positive integer")
    require("batch_size", is_count(odin.batch_size), "a positive integer")
    require("epochs", odin.epochs is None or is_count(odin.epochs), "a positive integer or None")
    require("learning_rate", is_number(odin.learning_rate, 1e-300), "positive")
    require("orth_weight", is_number(odin.orth_weight, 0), "at least 0")
    require("validation_fraction", is_number(odin.validation_fraction, 0, 1), "from 0 to below 1")
    if weights is not None:
        are_numbers = np.shape(weights) == (k,) and all(is_number(w, 0) for w in weights)
        require("prefix_weights", are_numbers and any(weights), f"{k} numbers from 0 up, not all 0")
    has_size = odin.subspace not in ("auto", None)
    if has_size:
        is_enough = is_count(odin.subspace) and odin.subspace >= k
        require("subspace", is_enough, "'auto', None, or at least n_components")

    if not isinstance(network, MLP | Conv):
        is_pair = isinstance(network, tuple | list) and len(network) == 2
        is_pair = is_pair and all(isinstance(module, nn.Module) for module in network)
        require("network", is_pair, "an MLP, a Conv or a pair of modules")
        require("ensemble", not odin.ensemble, "off for your own modules")
    if odin.ensemble:
        require("prefixes", odin.prefixes != "sampled", "'exact' for an ensemble")
    if isinstance(network, Conv):
        require("subspace", not has_size, "None for images")
    if ends_in_sigmoid(network, k):
        reason = "for a decoder that ends in a sigmoid"
        require("init", odin.init == "random", f"'random' {reason}")
        require("subspace", not has_size, f"None {reason}")
        for name in ("scaling", "remove_mean", "stiefel"):
            require(name, not getattr(odin, name), f"off {reason}")
