"""What the models with a network share: their options, and what a fit leaves on them."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.data.files import PathLike
from odin_fast.data.rows import Rows
from odin_fast.data.scaling import Scaling
from odin_fast.estimators import base, parameters
from odin_fast.fitting import pca
from odin_fast.fitting.gradient import Problem
from odin_fast.fitting.run import Run
from odin_fast.linear.scatter import Scatter, Standardised
from odin_fast.model import file
from odin_fast.model.codec import Codec, Network
from odin_fast.model.model import Model
from odin_fast.nn import MLP
from odin_fast.training import budget
from odin_fast.training.checkpoint import Checkpoint
from odin_fast.training.loop import Callback, Outcome
from odin_fast.training.optimiser import Schedule

_ATTRIBUTES = (
    *("pca_prefix_errors_", "history_", "best_step_", "stop_reason_", "stepper_"),
    *("anchor_errors_", "explained_variance_ratio_"),
)


@dataclass(eq=False, repr=False)
class NeuralEstimator(base.Estimator):
    """The options that `ODIN`, `POLCA`, `Autoencoder` and `BetaVAE` share."""

    n_components: int | float = 2
    _: KW_ONLY
    network: Network | None = None
    subspace: int | Literal["auto"] | None = "auto"
    scaling: Literal["channel", "poisson"] | ArrayLike | None = None
    remove_mean: bool = False
    epochs: int | None = None
    batch_size: int = 512
    learning_rate: float = 3e-3
    schedule: Schedule = "cosine"
    validation_fraction: float = 0.1
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    device: str | torch.device = "auto"
    distributed: bool = True
    random_state: int | np.random.RandomState | None = None
    verbose: bool | None = None

    def score(self, X: Any, y: object = None) -> float:
        """Minus the mean squared error of encoding and decoding `X`, after `scaling`."""
        model, rows = base.model_and_rows(self, X)
        return -sum(float(q.sum()) for _, q in model.with_q(rows)) / (len(rows) * rows.width)

    def _codec(self, width: int, k: int, seed: int) -> Codec:
        """New networks, to train or to load a file into."""
        raise NotImplementedError

    def _network(self) -> Network:
        return MLP() if self.network is None else self.network

    @contextlib.contextmanager
    def _running(
        self, X: Any, path: PathLike | None, resume: bool, callback: Callback | None
    ) -> Iterator[Run]:
        if not (callback is None or callable(callback)):
            raise ValueError(f"callback must be a function or None, got {callback!r}")
        with self._fitting(X) as (rows, device, seed), torch.enable_grad():
            base.check_enough_rows(rows, int(self.n_components))
            scaling = parameters.chosen_scaling(self, rows.width)
            checkpoint = Checkpoint(path, resume, rows.group)
            seed = seed if checkpoint.seed is None else checkpoint.seed
            options = file.as_json(self.get_params(deep=False))
            del options["verbose"], options["device"]
            checkpoint.claim(seed=seed, ranks=rows.group.size, model=base.kind_of(self), **options)
            checkpoint.claim(**{"data size": [rows.total, rows.width]})
            k = self._count_latents(rows, scaling, device)
            yield Run(
                rows,
                *budget.split(rows, self.validation_fraction, k),
                k=k,
                network=self._network(),
                subspace=self.subspace if self.subspace in ("auto", None) else int(self.subspace),
                scaling=scaling,
                remove_mean=bool(self.remove_mean),
                epochs=self.epochs,
                batch_size=int(self.batch_size),
                learning_rate=float(self.learning_rate),
                schedule=self.schedule,
                precision=self.precision,
                device=device,
                seed=seed,
                show_progress=_is_watched() if self.verbose is None else bool(self.verbose),
                checkpoint=checkpoint,
                callback=callback,
            )

    def _count_latents(self, rows: Rows, scaling: Scaling, device: torch.device) -> int:
        if not parameters.is_fraction(self.n_components):
            return int(self.n_components)
        scatter = Standardised(Scatter(rows, device), scaling, bool(self.remove_mean))
        how = pca.Solving("krylov", tol=1e-3, max_passes=None, seed=0)
        k = len(pca.solve_for_share(scatter, self.n_components, how).residuals)
        is_enough = not parameters.is_count(self.subspace) or int(self.subspace or 0) >= k
        parameters.require_of(self, "subspace", is_enough, f"at least the {k} latents needed")
        return k

    def _adopt(self, problem: Problem, model: Model, outcome: Outcome) -> None:
        assert model.limits is not None
        (progress, self.stepper_), held_out = outcome, problem.held_out
        self._fitted, self.n_components_ = model, model.n_components
        self.q_limit_, self.t2_limit_ = model.limits.q, model.limits.t2
        self.history_, self.best_step_ = progress.history, progress.best_step
        self.stop_reason_ = progress.stop_reason
        self.prefix_errors_ = np.array(progress.best_entry()["errors"])
        self.pca_prefix_errors_ = np.array(held_out.in_data_units(held_out.pca_errors))
        errors = np.r_[held_out.in_data_units(held_out.squares[None]), self.prefix_errors_]
        self.explained_variance_ratio_ = -np.diff(errors) / (errors[0] or 1)
        if progress.stop_reason in ("diverged", "interrupted"):
            advice = "; try a lower learning_rate" * (progress.stop_reason == "diverged")
            warnings.warn(
                f"training {progress.stop_reason} by step {progress.step}, so the best state, "
                f"from step {progress.best_step}, was kept{advice}",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _model(self) -> Model:
        return self._fitted

    def _contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        attributes = base.own(self, *_ATTRIBUTES) | file.reference_attributes(
            self._fitted.reference
        )
        return attributes, file.network_tensors(self._fitted)

    def _restore(self, saved: file.Saved) -> None:
        super()._restore(saved)
        self.__dict__.update(base.among(saved.attributes, *_ATTRIBUTES))
        self._fitted = file.network_model(
            saved, bool(self.remove_mean), lambda width: self._codec(width, self.n_components_, 0)
        )


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
