"""The linear model's solvers, a layer on the Stiefel manifold, and a start from PCA."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from odin_fast.linear.stiefel import ScaledStep, StiefelLinear
    from odin_fast.linear.tethered import Tethered

__all__ = ["ScaledStep", "StiefelLinear", "Tethered"]
_HOMES = {"ScaledStep": "stiefel", "StiefelLinear": "stiefel", "Tethered": "tethered"}


def __getattr__(name: str) -> object:
    # geoopt takes a second to import, and the default solver does not need it.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
