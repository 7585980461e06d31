"""What the models with a network share: their options, and what a fit leaves on them."""

import contextlib
import copy
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.estimators import base, chaining, intake, parameters
from odin_fast.estimators.samples import groups_of, samples_of
from odin_fast.fitting import wild
from odin_fast.fitting.options import Options
from odin_fast.fitting.prepare import prepared
from odin_fast.fitting.problem import Fitted, Problem
from odin_fast.io.files import PathLike
from odin_fast.model import file
from odin_fast.model.codec import Codec, Network, Pair
from odin_fast.model.limits import LEVEL
from odin_fast.model.model import Model
from odin_fast.nn import MLP, Conv
from odin_fast.preprocessing.completed import usable
from odin_fast.preprocessing.step import Step
from odin_fast.rows.splitter import Arrangement
from odin_fast.training.checkpoint import Checkpoint
from odin_fast.training.determinism import repeatable_convolutions
from odin_fast.training.loop import Callback
from odin_fast.training.optimiser import Schedule

_ATTRIBUTES = (
    *("pca_prefix_errors_", "history_", "best_step_", "stop_reason_", "stepper_"),
    *("anchor_errors_", "decoders_", "explained_variance_ratio_"),
)
# Loading builds the networks from these, so they are saved as they were at the fit.
_SHAPING = "network", "remove_mean", "init", "ensemble", "stiefel", "anchors", "linear_decoder"


@dataclass(eq=False, repr=False)
class NeuralEstimator(base.Estimator):
    """The options that `ODIN`, `POLCA`, `Autoencoder` and `BetaVAE` share."""

    n_components: int | float | Literal["auto"] = 2
    _: KW_ONLY
    preprocessing: Sequence[Step] | None = None
    network: Network | None = None
    subspace: int | Literal["auto"] | None = "auto"
    scaling: Literal["channel", "poisson"] | ArrayLike | None = None
    remove_mean: bool = False
    epochs: int | None = None
    batch_size: int = 512
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    schedule: Schedule = "cosine"
    validation_fraction: float = 0.1
    limit_level: float = LEVEL
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    device: str | torch.device = "auto"
    distributed: bool = True
    random_state: int | np.random.RandomState | None = None
    verbose: bool | None = None
    _fit_depth = 6

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each field of an `MLP` or a `Conv`, such as `network__hidden`."""
        given: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.network, MLP | Conv):
            given |= {f"network__{name}": value for name, value in vars(self.network).items()}
        return given

    def set_params(self, **params: Any) -> Self:
        """`network__hidden` and the like give the model a changed copy of its network."""
        nested = {name for name in params if name.startswith("network__")}
        if nested:
            network = params.get("network", self.network)
            changes = {name.removeprefix("network__"): params.pop(name) for name in nested}
            params["network"] = _changed(MLP() if network is None else network, changes)
        super().set_params(**params)
        return self

    def score(self, X: Any, y: object = None, *, given: Any = None, weights: Any = None) -> float:
        """Minus the mean squared error of encoding and decoding `X`, after `scaling`."""
        model, rows = base.model_and_rows(self, X, given, weights)
        return -float(torch.cat([q for _, q in model.with_q(rows)]).nanmean()) / rows.width

    def _networks(self, width: int, k: int, seed: int = 0, keeps_ties: bool = False) -> Pair:
        """New ones, to train or to load a file into."""
        raise NotImplementedError

    def _untrained(self, problem: Problem) -> Codec:
        options, width, k = problem.options, problem.subspace.width, problem.k
        return Codec.untrained(*self._networks(width, k, options.seed, options.keeps_ties), k)

    def _network(self) -> Network:
        return MLP() if self.network is None else self.network

    @contextlib.contextmanager
    def _posing(
        self,
        X: Any,
        groups: ArrayLike | None,
        arrangement: Arrangement,
        path: PathLike | None,
        resume: bool,
        callback: Callback | None,
        start_from: base.Estimator | None = None,
        extras: chaining.Extras = chaining.NO_EXTRAS,
        **chosen: Any,
    ) -> Iterator[Problem]:
        """The problem that `X` and the parameters make, with any options `chosen` over those."""
        if not (callback is None or callable(callback)):
            raise ValueError(f"callback must be a function or None, got {callback!r}")
        start_from = copy.copy(start_from)  # it may be this one
        with (
            self._fitting(X, extras) as (rows, device, seed),
            torch.enable_grad(),
            repeatable_convolutions(device),
        ):
            base.check_enough_rows(rows, parameters.least_latents(k := self.n_components))
            given, checkpoint = self.get_params(deep=False), Checkpoint(path, resume, rows.group)
            size: Any = self.subspace
            chosen |= {
                "n_components": int(k) if parameters.is_count(k) else k,
                "network": self._network(),
                "subspace": int(size) if parameters.is_count(size) else size,
                "scaling": parameters.chosen_scaling(self, self._chain),
                "device": device,
                "show_progress": rows.group.rank == 0 and _is_watched(self.verbose),
                "groups": groups_of(groups, X, rows),
                "samples": samples_of(X, rows),
                "arrangement": arrangement,
                "checkpoint": checkpoint,
                "callback": callback,
                "earlier": base.earlier_of(start_from, self),
            }
            named = {
                name: given[name] for name in given.keys() - {"verbose", "device", "limit_level"}
            }
            checkpoint.claim(ranks=rows.group.size, model=base.kind_of(self), **file.as_json(named))
            is_series = arrangement is None or str(arrangement) == "series"
            checkpoint.claim(groups=groups is not None, arrangement=is_series)
            checkpoint.claim(**{"data size": [rows.total, rows.width]}, start_from=bool(start_from))
            shared = base.own(self, *(field.name for field in fields(Options)))
            problem = prepared(rows, Options(**shared | chosen | checkpoint.options(seed)))
            self.set_aside_ = intake.row_numbers(X, rows, np.flatnonzero(~problem.split.is_kept))
            yield problem

    def _adopt(self, problem: Problem, fitted: Fitted) -> None:
        model, (progress, self.stepper_) = fitted.model, fitted.outcome
        subspace = problem.subspace
        assert model.limits is not None
        self._fitted, self._shaped_by = model, base.own(self, *_SHAPING)
        self.n_components_, self.n_components_reason_ = problem.k, problem.reason
        self.q_limit_, self.t2_limit_ = model.limits.q, model.limits.t2
        self.history_, self.stop_reason_ = progress.history, progress.stop_reason
        self.best_step_ = progress.best_step if fitted.is_trained else 0
        errors = problem.in_data_units(fitted.errors)
        self.prefix_errors_ = errors[1:]
        self.pca_prefix_errors_ = problem.in_data_units(fitted.pca_errors[1:])
        self.explained_variance_ratio_ = (errors[:-1] - errors[1:]) / (errors[0] or 1)
        self._warn_of_spikes(problem.split.kept, stacklevel=3)
        if (conditioned := problem.split.rows.conditioned) is not None:  # without any wild rows
            self._chain = self._chain._replace(conditions=conditioned.conditions)
        self._expect(subspace.mean, subspace.leading, subspace.variances, float(subspace.errors[0]))
        is_wild = usable(problem.split.rows)[~problem.split.is_kept]
        if len(odd := self.set_aside_[is_wild]):
            message = f"{wild.described(odd)}, so the fit went on without; see set_aside_"
            warnings.warn(message, stacklevel=3)
        if progress.stop_reason in ("diverged", "interrupted"):
            advice = "; try a lower learning_rate" * (progress.stop_reason == "diverged")
            warnings.warn(
                f"training {progress.stop_reason} by step {progress.step}, so the best state, "
                f"from step {self.best_step_}, was kept{advice}",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _model(self) -> Model:
        return self._fitted

    def _saved_parameters(self) -> dict[str, Any]:
        return super()._saved_parameters() | self._shaped_by

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        attributes = base.own(self, *_ATTRIBUTES) | file.reference_attributes(
            self._fitted.reference
        )
        return attributes, file.network_tensors(self._fitted)

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        self.__dict__.update(base.among(saved.attributes, *_ATTRIBUTES))
        self._shaped_by = base.own(self, *_SHAPING)
        self._fitted = file.network_model(
            saved, bool(self.remove_mean), lambda width: self._networks(width, self.n_components_)
        )


def _changed(network: Network, changes: dict[str, Any]) -> Network:
    if not isinstance(network, MLP | Conv):
        raise ValueError(f"network__{min(changes)} needs an MLP or a Conv, not modules of your own")
    known = [field.name for field in fields(network)]
    if unknown := sorted(changes.keys() - known):
        raise ValueError(f"{type(network).__name__} has no {unknown[0]!r}; it has {known}")
    return replace(network, **changes)


def _is_watched(verbose: bool | None) -> bool:
    if verbose is not None:
        return bool(verbose)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
