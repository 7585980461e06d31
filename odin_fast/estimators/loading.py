"""`load`, which knows every class that a model file can hold."""

from typing import Any

from torch import nn

from odin_fast.data.files import PathLike
from odin_fast.estimators import model_file
from odin_fast.estimators.baselines import Autoencoder, BetaVAE
from odin_fast.estimators.linear_odin import LinearODIN
from odin_fast.estimators.odin import ODIN
from odin_fast.estimators.polca import POLCA

_MODELS = ODIN, LinearODIN, POLCA, Autoencoder, BetaVAE


def load(path: PathLike, *, network: tuple[nn.Module, nn.Module] | None = None) -> Any:
    """Reads a model that `save` wrote. No code runs from the file, and no GPU is needed.

    Args:
        network: for a model fitted with your own modules, an (encoder, decoder) of the same shape.
    """
    return model_file.restore({model.__name__: model for model in _MODELS}, path, network)
