"""`load`, which knows every class that a model file can hold."""

from typing import Any

from odin_fast.estimators.baselines import Autoencoder, BetaVAE
from odin_fast.estimators.classifier import ODINClassifier
from odin_fast.estimators.linear_odin import LinearODIN
from odin_fast.estimators.odin import ODIN
from odin_fast.estimators.polca import POLCA
from odin_fast.estimators.regressor import ODINRegressor
from odin_fast.io.files import PathLike
from odin_fast.model import file
from odin_fast.model.codec import Network

_CLASSES = ODIN, LinearODIN, POLCA, Autoencoder, BetaVAE, ODINRegressor, ODINClassifier
_KINDS = {kind.__name__: kind for kind in _CLASSES}


def load(path: PathLike, *, network: Network | None = None) -> Any:
    """Reads a model that `save` wrote. No code runs from the file, and no GPU is needed.

    Args:
        network: for a model fitted with your own modules, an (encoder, decoder) of the same shape;
            or for one fitted with your own subclass of `MLP` or `Conv`, an instance like that one.

    Example:
        >>> from odin_fast import LinearODIN, data, load
        >>> x = data.simulate_nv(50).values
        >>> model = LinearODIN(2).fit(x)
        >>> model.save("nv.model")
        >>> print((load("nv.model").transform(x) == model.transform(x)).all())
        True
    """
    try:
        return _restored(path, file.read(path, network))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: its header is not a model's ({error!r})") from error


def _restored(path: PathLike, saved: file.Saved) -> Any:
    if saved.kind not in _KINDS:
        raise ValueError(f"{path} holds a {saved.kind}, which needs a newer odin_fast")
    estimator = _KINDS[saved.kind]()
    if unknown := set(saved.parameters) - set(estimator.get_params(deep=False)):
        raise ValueError(f"{path} uses {', '.join(sorted(unknown))}, which needs a newer odin_fast")
    estimator.set_params(**saved.parameters)._restore(saved)
    return estimator
