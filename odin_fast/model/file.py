"""The model file. Every key is spelled out here, so that moving code cannot change one.

docs/model-file.md is the specification.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from odin_fast import preprocessing
from odin_fast.data import archive
from odin_fast.data.affine import AffineMap
from odin_fast.data.files import PathLike
from odin_fast.model.allowance import Allowance
from odin_fast.model.calibration import Calibration
from odin_fast.model.codec import Codec, Network
from odin_fast.model.limits import LEVEL, Cloud, Limits
from odin_fast.model.model import Model, Reference
from odin_fast.nn import MLP, Conv
from odin_fast.nn.closed_form import Bend, ClosedForm
from odin_fast.nn.corrected import CorrectedDecoder, CorrectedEncoder, Ensemble
from odin_fast.nn.gaussian import Gaussian
from odin_fast.preprocessing.chain import Chain
from odin_fast.preprocessing.step import Channels, Step

_NETWORKS = {"MLP": MLP, "Conv": Conv}
_STEPS = {name: getattr(preprocessing, name) for name in preprocessing.__all__}
_USER_NETWORK = {"type": "user"}
_CALIBRATION = (
    "centre",
    "slopes",
    "offset",
    "axes",
    "knots",
    "metrics",
    "heights",
    "measured",
    "predicted",
)
_BEND = "scales", "centres", "reach", "heights", "directions"


class Saved(NamedTuple):
    kind: str  # the estimator's class
    parameters: dict[str, Any]
    attributes: dict[str, Any]
    network: dict[str, Tensor]


def write(path: PathLike, saved: Saved) -> None:
    arrays = {
        name: torch.from_numpy(value.copy())
        for name, value in saved.attributes.items()
        if isinstance(value, np.ndarray) and value.dtype != object
    }
    others = {name: value for name, value in saved.attributes.items() if name not in arrays}
    header = {"class": saved.kind, "parameters": saved.parameters, "attributes": others}
    tensors = archive.with_prefix("attribute.", arrays) | archive.with_prefix(
        "network.", saved.network
    )
    archive.write(path, "model", as_json(header), tensors)


def read(path: PathLike, network: Network | None) -> Saved:
    header, tensors = archive.read(path, "model")
    parameters = header["parameters"]
    described = parameters.get("network")
    kind = None if described is None else described["type"]
    if kind is None or kind in _NETWORKS:
        if network is not None:
            raise ValueError(f"{path} has its network built in, so leave out `network`")
    elif network is None:
        raise ValueError(
            f"{path} was fitted with your own modules, and a model file holds no code; "
            "use load(path, network=(encoder, decoder))"
            if described == _USER_NETWORK
            else f"{path} uses the type {kind!r}, which needs a newer odin_fast; or, if that is "
            f"a class of your own, load(path, network={kind}(...))"
        )
    if described is not None:
        parameters["network"] = network or _built_in(path, _NETWORKS, **described)
    for holder, key in (parameters, "preprocessing"), (header["attributes"], "_steps"):
        if steps := holder.get(key):
            listed = [steps] if isinstance(steps, dict) else steps
            holder[key] = [_built_in(path, _STEPS, **step) for step in listed]
    arrays = {name: t.numpy() for name, t in archive.under_prefix("attribute.", tensors).items()}
    attributes = header["attributes"] | arrays
    if "feature_names_in_" in attributes:
        attributes["feature_names_in_"] = np.array(attributes["feature_names_in_"], object)
    return Saved(header["class"], parameters, attributes, archive.under_prefix("network.", tensors))


def _built_in(path: PathLike, kinds: dict[str, Any], /, type: str, **options: Any) -> Any:
    if type not in kinds:
        raise ValueError(f"{path} uses the type {type!r}, which needs a newer odin_fast")
    known = {field.name for field in dataclasses.fields(kinds[type])}
    if unknown := ", ".join(sorted(set(options) - known)):
        raise ValueError(f"{path} uses {type}'s {unknown}, which needs a newer odin_fast")
    return kinds[type](**options)


def chain_attributes(chain: Chain) -> dict[str, Any]:
    """The steps that were fitted, whatever the parameter has been set to since."""
    learned = {f"_learned.{i}": v for i, v in enumerate(chain.learned) if v is not None}
    return {"_steps": chain.steps, **learned}


def chain_from(attributes: dict[str, Any], given: Channels) -> Chain:
    steps = tuple(attributes.get("_steps", ()))
    return Chain(given, steps, tuple(attributes.get(f"_learned.{i}") for i in range(len(steps))))


def limits_attributes(limits: Limits | None) -> dict[str, Any]:
    if limits is None:
        return {}
    return {
        "q_limit_": limits.q,
        "t2_limit_": limits.t2,
        "_limit_level": limits.level,
        "_limit_rows": limits.rows,
        "_latent_mean": limits.cloud.mean,
        "_latent_covariance": limits.cloud.covariance,
    }


def limits_from(attributes: dict[str, Any]) -> Limits | None:
    if "q_limit_" not in attributes:
        return None
    cloud = Cloud(attributes["_latent_mean"], attributes["_latent_covariance"])
    level = attributes.get("_limit_level", LEVEL)
    return Limits(
        attributes["q_limit_"], attributes["t2_limit_"], cloud, level, attributes.get("_limit_rows")
    )


def calibration_tensors(calibration: Calibration) -> dict[str, Tensor]:
    return dict(zip(_CALIBRATION, calibration, strict=True))


def calibration_from(tensors: dict[str, Tensor]) -> Calibration:
    return Calibration(*(tensors[key] for key in _CALIBRATION))


def reference_attributes(reference: Reference | None) -> dict[str, Any]:
    if reference is None:
        return {}
    return {"_centre": reference.centre.numpy(), "_pca_axes": reference.axes.numpy()}


def affine_tensors(affine: AffineMap) -> dict[str, Tensor]:
    basis = {} if affine.basis is None else {"basis": affine.basis}
    unit = torch.tensor(affine.unit, dtype=torch.float64)
    return {"mean": affine.mean, "scale": affine.scale, "unit": unit, **basis}


def affine_from(tensors: dict[str, Tensor], remove_mean: bool) -> AffineMap:
    mean, scale, unit = tensors["mean"], tensors["scale"], float(tensors["unit"])
    return AffineMap(mean, scale, unit, tensors.get("basis"), remove_mean)


def network_tensors(model: Model) -> dict[str, Tensor]:
    tensors = archive.with_prefix("preprocessing.", affine_tensors(model.affine))
    for key, part in _parts(model.codec):
        is_tensor = isinstance(part, Tensor)
        tensors |= {key: part} if is_tensor else archive.with_prefix(key, part.state_dict())
    for length, decoder in model.codec.closed_forms.items():
        bend = {key: getattr(decoder.bend, key) for key in _BEND} if decoder.bend else {}
        tensors |= archive.with_prefix(f"prefix.{length}.", {"patterns": decoder.patterns, **bend})
    return tensors


def network_model(saved: Saved, remove_mean: bool, build: Callable[[int], Codec]) -> Model:
    """`build(width)` must give a codec of the saved one's shape."""
    attributes, left = saved.attributes, dict(saved.network)

    def take(prefix: str) -> dict[str, Tensor]:
        return {name: left.pop(prefix + name) for name in archive.under_prefix(prefix, left)}

    try:
        affine = affine_from(take("preprocessing."), remove_mean)
        with Allowance(saved.network.values()):
            codec = build(affine.width)
        codec = codec.double().eval().requires_grad_(False)
        for key, part in _parts(codec):
            if isinstance(part, Tensor):
                part.copy_(left.pop(key).view_as(part))
            else:
                part.load_state_dict(take(key))
        shapes = [(length, affine.width) for length in range(1, len(codec.signs) + 1)]
        codec = codec.with_decoders([_closed_form(take(f"prefix.{s[0]}."), s) for s in shapes])
        if left:
            raise KeyError(*left)
    except (RuntimeError, KeyError) as error:
        raise ValueError(f"the saved weights do not fit the network: {error}") from error
    reference = None
    if "_pca_axes" in attributes:
        reference = Reference(*(torch.tensor(attributes[key]) for key in ("_centre", "_pca_axes")))
    return Model(affine, codec, reference, limits_from(attributes))


def _closed_form(tensors: dict[str, Tensor], shape: tuple[int, int]) -> ClosedForm | None:
    if not tensors:
        return None
    bend = Bend(*(tensors[key] for key in _BEND)) if len(tensors) > 1 else None
    decoder = ClosedForm(tensors["patterns"].view(shape), bend)
    decoder(torch.zeros(1, shape[0], dtype=torch.float64))  # raises if the shapes do not agree
    return decoder


def _parts(codec: Codec) -> Iterator[tuple[str, Any]]:
    """Our tensors by key; and by prefix the networks, whose layers torch or a user has named."""
    yield "signs", codec.signs
    if codec.units is not None:
        yield "units", codec.units
    yield from _parts_of("encoder.", codec.encoder)
    yield from _parts_of("decoder.", codec.decoder)


def _parts_of(prefix: str, module: nn.Module) -> Iterator[tuple[str, Any]]:
    if isinstance(module, Ensemble):
        for position, member in enumerate(module):
            yield from _parts_of(f"{prefix}{position}.", member)
    elif isinstance(module, Gaussian):
        yield f"{prefix}network.", module.network
    elif isinstance(module, CorrectedEncoder | CorrectedDecoder):
        path = module.path
        named = {
            "axes.": path.axes,
            "spread": path.spread,
            "inverse_spread": path.inverse_spread,
            "latent_gain": path.latent_gain,
            "input_scale": path.input_scale,
            "output_gain": path.output_gain,
            "strength": path.strength,
            "readers": path.readers,
        }
        yield from ((f"{prefix}path.{key}", t) for key, t in named.items() if t is not None)
        yield f"{prefix}correction.", module.correction
    else:
        yield prefix, module


def as_json(value: Any) -> Any:
    if isinstance(value, MLP | Conv | Step):
        return {"type": type(value).__name__, **as_json(dataclasses.asdict(value))}
    if isinstance(value, tuple | list | range):
        is_network = any(isinstance(item, nn.Module) for item in value)
        return _USER_NETWORK if is_network else [as_json(item) for item in value]
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy's, torch's and pandas's
        return value.tolist()
    if isinstance(value, np.random.RandomState):
        return None
    return str(value) if isinstance(value, torch.device) else value
