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
from odin_fast.io import archive
from odin_fast.io.files import PathLike
from odin_fast.model import migrate
from odin_fast.model.allowance import Allowance
from odin_fast.model.codec import Codec, Network, Pair, linear_layer
from odin_fast.model.limits import Cloud, Limits
from odin_fast.model.model import Model, Reference
from odin_fast.nn import MLP, Conv
from odin_fast.nn.closed_form import Bumps, ClosedForm, Innovations
from odin_fast.nn.corrected import CorrectedDecoder, CorrectedEncoder, Ensemble
from odin_fast.nn.gaussian import Gaussian
from odin_fast.ops.completing import Expectation
from odin_fast.preprocessing.chain import Chain
from odin_fast.preprocessing.completion import OPTIONAL, Completion
from odin_fast.preprocessing.conditions import Conditions
from odin_fast.preprocessing.given import Variable
from odin_fast.preprocessing.step import Channels, Step
from odin_fast.rows.affine import AffineMap

_NETWORKS = {"MLP": MLP, "Conv": Conv}
_STEPS = {name: getattr(preprocessing, name) for name in preprocessing.__all__}
_USER_NETWORK = {"type": "user"}
_BUMPS = "scales", "centres", "reach", "heights"
_INNOVATIONS = "centre", "whitening", "mixing"
_COMPLETION = tuple(
    f"_completion.{key}" for key in ("mean", "axes", "priors", "is_used", "typical", "was_needed")
)
_CONDITIONS = tuple(
    f"_given.{key}" for key in ("variables", "centre", "whitening", "effects", "metric")
)
_OPTIONAL = {key: f"_completion.{key}" for key in OPTIONAL}
_VARIABLE = "name", "classes", "levels"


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
    migrate.model(header, tensors)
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
    attributes: dict[str, Any] = {"_steps": chain.steps, **learned}
    if how := chain.completion:
        parts = *(part.numpy() for part in how.expected), how.typical, how.was_needed
        attributes |= dict(zip(_COMPLETION, parts, strict=True))
        attributes |= {
            key: t.numpy()
            for name, key in _OPTIONAL.items()
            if (t := getattr(how, name)) is not None
        }
    if conditions := chain.conditions:
        variables = [dict(zip(_VARIABLE, v, strict=True)) for v in conditions.variables]
        parts = variables, *(part.numpy() for part in conditions[1:])
        attributes |= dict(zip(_CONDITIONS, parts, strict=True))
    return attributes


def chain_from(attributes: dict[str, Any], given: Channels) -> Chain:
    steps, completion, conditions = tuple(attributes["_steps"]), None, None
    if _COMPLETION[0] in attributes:
        *parts, typical, was_needed = (attributes[key] for key in _COMPLETION)
        optional = {
            name: torch.from_numpy(attributes[key])
            for name, key in _OPTIONAL.items()
            if key in attributes
        }
        completion = Completion(
            Expectation(*map(torch.from_numpy, parts)), typical, was_needed, **optional
        )
    if _CONDITIONS[0] in attributes:
        described, *parts = (attributes[key] for key in _CONDITIONS)
        variables = tuple(Variable(*(v[key] for key in _VARIABLE)) for v in described)
        conditions = Conditions(variables, *map(torch.from_numpy, parts))
    learned = tuple(attributes.get(f"_learned.{i}") for i in range(len(steps)))
    return Chain(given, steps, learned, completion, conditions)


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
    level, rows = attributes["_limit_level"], attributes["_limit_rows"]
    return Limits(attributes["q_limit_"], attributes["t2_limit_"], cloud, level, rows)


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
    codec, tensors = (
        model.codec,
        archive.with_prefix("preprocessing.", affine_tensors(model.affine)),
    )
    tensors |= {"signs": codec.signs} | ({} if codec.units is None else {"units": codec.units})
    if codec.innovations is not None and isinstance(codec.encoder, nn.Linear):
        tensors["readers"] = codec.encoder.weight
    else:
        for key, part in _parts(codec.encoder, codec.decoder):
            is_tensor = isinstance(part, Tensor)
            tensors |= {key: part} if is_tensor else archive.with_prefix(key, part.state_dict())
    if codec.innovations is not None:
        tensors |= _named("innovations.", codec.innovations, _INNOVATIONS)
        for j, bend in codec.innovations.expected.items():
            tensors |= _named(f"expected.{int(j) + 1}.", bend, _BUMPS)
    for length, decoder in codec.closed_forms.items():
        tensors[f"prefix.{length}.patterns"] = decoder.patterns
        if decoder.bend is not None:
            tensors[f"prefix.{length}.directions"] = decoder.directions
            tensors |= _named(f"prefix.{length}.", decoder.bend, _BUMPS)
    return tensors


def network_model(saved: Saved, remove_mean: bool, build: Callable[[int], Pair]) -> Model:
    """`build(width)` must give networks of the saved ones' shape."""
    attributes, left = saved.attributes, dict(saved.network)

    def take(prefix: str) -> dict[str, Tensor]:
        return {name: left.pop(prefix + name) for name in archive.under_prefix(prefix, left)}

    try:
        affine, k = affine_from(take("preprocessing."), remove_mean), attributes["n_components_"]
        signs, units, innovations = left.pop("signs").view(k), left.pop("units", None), None
        if parts := take("innovations."):
            bends = {j: _bumps(own) for j in range(k) if (own := take(f"expected.{j + 1}."))}
            innovations = Innovations(parts["centre"], parts["whitening"], parts["mixing"], bends)
        of_given, *decoders = (
            _closed_form(take(f"prefix.{j}."), j, affine.width) for j in range(k + 1)
        )
        encoder: nn.Module
        if "readers" in left:
            encoder, decoder = linear_layer(left.pop("readers").view(k, affine.width)), None
        else:
            with Allowance(saved.network.values()):
                encoder, decoder = build(affine.width)
            decoder = decoder if innovations is None else None
            _load(encoder, decoder, left)
        if left:
            raise KeyError(*left)
        codec = Codec(encoder, decoder, signs, units, innovations, decoders, of_given)
        given = len(attributes.get("_given.effects", ()))
        _try(codec.double().eval().requires_grad_(False), affine.width, given)
    except (RuntimeError, KeyError, ValueError, AssertionError) as error:
        raise ValueError(f"the saved weights do not fit the network: {error}") from error
    reference = None
    if "_pca_axes" in attributes:
        reference = Reference(*(torch.tensor(attributes[key]) for key in ("_centre", "_pca_axes")))
    return Model(affine, codec, reference, limits_from(attributes))


def _load(encoder: nn.Module, decoder: nn.Module | None, left: dict[str, Tensor]) -> None:
    """Takes the networks' tensors out of `left`."""
    if isinstance(encoder, CorrectedEncoder) and "encoder.path.readers" in left:
        encoder.path.readers = torch.zeros_like(encoder.path.weight)
    nn.ModuleList([encoder, decoder]).double().requires_grad_(False)  # type: ignore[list-item]
    for key, part in _parts(encoder, decoder):
        if isinstance(part, Tensor):
            part.copy_(left.pop(key).view_as(part))
        else:
            names = list(archive.under_prefix(key, left))
            part.load_state_dict({name: left.pop(key + name) for name in names})


@torch.no_grad()
def _try(codec: Codec, width: int, count_given: int) -> None:
    """Raises if the solved parts' shapes do not agree."""
    outputs, given = (torch.zeros(1, size).double() for size in (len(codec.signs), count_given))
    latents = codec.finish(outputs, given)
    for length in range(1, len(codec.signs) + 1):
        if codec.decoder is None or str(length) in codec.closed_forms:
            codec.decode(latents[:, :length], given).view(1, width)


def _named(prefix: str, module: nn.Module, keys: tuple[str, ...]) -> dict[str, Tensor]:
    return {prefix + key: getattr(module, key) for key in keys}


def _bumps(tensors: dict[str, Tensor]) -> Bumps:
    return Bumps(*(tensors[key] for key in _BUMPS))


def _closed_form(tensors: dict[str, Tensor], length: int, width: int) -> ClosedForm | None:
    if not tensors:
        return None
    bend = (_bumps(tensors), tensors["directions"]) if len(tensors) > 1 else (None, None)
    return ClosedForm(tensors["patterns"].view(length, width), *bend)


def _parts(encoder: nn.Module, decoder: nn.Module | None) -> Iterator[tuple[str, Any]]:
    """Our tensors by key; and by prefix the networks, whose layers torch or a user has named."""
    yield from _parts_of("encoder.", encoder)
    if decoder is not None:
        yield from _parts_of("decoder.", decoder)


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
