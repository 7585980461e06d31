"""The linear model's solvers, and a layer that lives on the Stiefel manifold."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from odin_fast.linear.stiefel import StiefelLinear

__all__ = ["StiefelLinear"]


def __getattr__(name: str) -> object:
    # geoopt takes a second to import, and the default solver does not need it.
    if name == "StiefelLinear":
        from odin_fast.linear.stiefel import StiefelLinear

        return StiefelLinear
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
