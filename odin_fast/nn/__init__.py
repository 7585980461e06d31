"""Modules for your own training loop, and the networks that the estimators can build."""

from odin_fast.nn.architectures import MLP, Conv
from odin_fast.nn.dendritic import DendriticDecoder
from odin_fast.nn.layers import PrefixLinear
from odin_fast.nn.penalty import OrthogonalityPenalty

__all__ = ["MLP", "Conv", "DendriticDecoder", "OrthogonalityPenalty", "PrefixLinear"]
