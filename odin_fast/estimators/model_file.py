"""An estimator's parameters and fitted attributes, to and from the model file."""

import dataclasses
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from odin_fast.data import archive
from odin_fast.data.files import PathLike
from odin_fast.nn import MLP, Conv

_COMMON_ATTRIBUTES = (
    *("n_components_", "n_features_in_", "feature_names_in_", "axis_"),
    *("q_limit_", "t2_limit_", "_latent_mean", "_latent_covariance"),
)
_NETWORKS = {"MLP": MLP, "Conv": Conv}
_USER_NETWORK = {"type": "user"}


def save(estimator: Any, path: PathLike) -> None:
    tensors = archive.with_prefix("network.", estimator._network_state())
    header = {
        "class": _class_name(estimator),
        "parameters": parameters_as_json(estimator),
        "attributes": {},
    }
    for name in (*_COMMON_ATTRIBUTES, *estimator._saved_attributes):
        if not hasattr(estimator, name):
            continue
        value = getattr(estimator, name)
        if isinstance(value, np.ndarray) and value.dtype != object:
            tensors[f"attribute.{name}"] = torch.from_numpy(value.copy())
        else:
            header["attributes"][name] = _as_json(value)  # type: ignore[index]
    archive.write(path, "model", header, tensors)


def restore(
    classes: dict[str, type], path: PathLike, network: tuple[nn.Module, nn.Module] | None
) -> Any:
    header, tensors = archive.read(path, "model")
    if header["class"] not in classes:
        raise ValueError(f"{path} holds a {header['class']}, which needs a newer odin_fast")
    parameters = header["parameters"]
    described = parameters.get("network")
    if (described == _USER_NETWORK) != (network is not None):
        raise ValueError(
            f"{path} has its network built in, so leave out `network`"
            if network is not None
            else f"{path} was fitted with your own modules, and a model file holds no code; "
            "use load(path, network=(encoder, decoder))"
        )
    if described is not None:
        parameters["network"] = network or _NETWORKS[described.pop("type")](**described)
    estimator = classes[header["class"]]()
    if unknown := set(parameters) - set(estimator.get_params(deep=False)):
        raise ValueError(f"{path} uses {', '.join(sorted(unknown))}, which needs a newer odin_fast")
    estimator.set_params(**parameters)

    arrays = {name: t.numpy() for name, t in archive.under_prefix("attribute.", tensors).items()}
    for name, value in (header["attributes"] | arrays).items():
        if name in (*_COMMON_ATTRIBUTES, *estimator._saved_attributes):
            setattr(
                estimator, name, np.array(value, object) if name == "feature_names_in_" else value
            )
    estimator._restore_network(archive.under_prefix("network.", tensors))
    return estimator


def parameters_as_json(estimator: Any) -> dict[str, Any]:
    return {name: _as_json(value) for name, value in estimator.get_params(deep=False).items()}


def _class_name(estimator: Any) -> str:
    """A user's subclass is saved as the class of ours that it extends."""
    ours = (c for c in type(estimator).__mro__ if c.__module__.startswith("odin_fast."))
    return str(next(ours).__name__)


def _as_json(value: Any) -> Any:
    if isinstance(value, MLP | Conv):
        return {"type": type(value).__name__, **_as_json(dataclasses.asdict(value))}
    if isinstance(value, tuple | list | range):
        is_network = any(isinstance(item, nn.Module) for item in value)
        return _USER_NETWORK if is_network else [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, np.random.RandomState):
        return None
    return str(value) if isinstance(value, torch.device) else value
