"""Ordered, orthogonal, repeatable autoencoders at the price of about one decoder pass."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from odin_fast.estimators.baselines import Autoencoder, BetaVAE
    from odin_fast.estimators.classifier import ODINClassifier
    from odin_fast.estimators.linear_odin import LinearODIN
    from odin_fast.estimators.loading import load
    from odin_fast.estimators.odin import ODIN
    from odin_fast.estimators.polca import POLCA
    from odin_fast.estimators.regressor import ODINRegressor
    from odin_fast.io.reading import read

__all__ = [
    "ODIN",
    "POLCA",
    "Autoencoder",
    "BetaVAE",
    "LinearODIN",
    "ODINClassifier",
    "ODINRegressor",
    "load",
    "read",
]
__version__ = "0.2.0"

# Loaded on first use, so that `functional` and `nn` import only torch and NumPy.
_HOMES = {
    "ODIN": "estimators.odin",
    "LinearODIN": "estimators.linear_odin",
    "ODINRegressor": "estimators.regressor",
    "ODINClassifier": "estimators.classifier",
    "POLCA": "estimators.polca",
    "Autoencoder": "estimators.baselines",
    "BetaVAE": "estimators.baselines",
    "load": "estimators.loading",
    "read": "io.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
