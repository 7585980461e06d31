"""What the models with a network share: their options, and what a fit leaves on them."""

import contextlib
import copy
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.data.files import PathLike
from odin_fast.data.rows import Rows
from odin_fast.data.splitter import Arrangement, Numbers, Splitter, splitter_of
from odin_fast.estimators import base, parameters
from odin_fast.fitting import counting, pca, targets
from odin_fast.fitting.earlier import fingerprints_to_keep
from odin_fast.fitting.gradient import Problem
from odin_fast.fitting.run import Run
from odin_fast.linear.scatter import Scatter, Standardised
from odin_fast.model import file
from odin_fast.model.codec import Codec, Network
from odin_fast.model.limits import LEVEL
from odin_fast.model.model import Model
from odin_fast.nn import MLP
from odin_fast.preprocessing.step import Step
from odin_fast.training import budget
from odin_fast.training.checkpoint import Checkpoint
from odin_fast.training.loop import Callback, Outcome
from odin_fast.training.optimiser import Schedule

_ATTRIBUTES = (
    *("pca_prefix_errors_", "history_", "best_step_", "stop_reason_", "stepper_"),
    *("anchor_errors_", "decoders_", "_fingerprints", "explained_variance_ratio_"),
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
        self,
        X: Any,
        groups: ArrayLike | None,
        arrangement: Arrangement,
        path: PathLike | None,
        resume: bool,
        callback: Callback | None,
        start_from: base.Estimator | None = None,
    ) -> Iterator[Run]:
        if not (callback is None or callable(callback)):
            raise ValueError(f"callback must be a function or None, got {callback!r}")
        start_from = copy.copy(start_from)  # it may be this one
        with self._fitting(X) as (rows, device, seed), torch.enable_grad():
            base.check_enough_rows(rows, k := parameters.least_latents(self.n_components))
            scaling = parameters.chosen_scaling(self, self._chain)
            labels = None if groups is None else targets.groups(groups, rows)
            earlier = base.earlier_of(start_from, self, rows)
            checkpoint = Checkpoint(path, resume, rows.group)
            seed = seed if checkpoint.seed is None else checkpoint.seed
            options = file.as_json(self.get_params(deep=False))
            del options["verbose"], options["device"], options["limit_level"]
            checkpoint.claim(seed=seed, ranks=rows.group.size, model=base.kind_of(self), **options)
            checkpoint.claim(**{"data size": [rows.total, rows.width]}, start_from=bool(earlier))
            splitter = _splitter(rows, labels, arrangement, device, checkpoint)
            run = Run(
                rows,
                rows,
                rows,
                splitter,
                k=k,
                network=self._network(),
                subspace=self.subspace if self.subspace in ("auto", None) else int(self.subspace),
                scaling=scaling,
                remove_mean=bool(self.remove_mean),
                epochs=self.epochs,
                batch_size=int(self.batch_size),
                learning_rate=float(self.learning_rate),
                weight_decay=float(self.weight_decay),
                schedule=self.schedule,
                precision=self.precision,
                limit_level=float(self.limit_level),
                device=device,
                seed=seed,
                show_progress=_is_watched() if self.verbose is None else bool(self.verbose),
                checkpoint=checkpoint,
                callback=callback,
                earlier=earlier,
            )
            k, self.n_components_reason_ = self._count_latents(run)
            is_enough = not isinstance(run.subspace, int) or run.subspace >= k
            parameters.require_of(self, "subspace", is_enough, f"at least the {k} latents needed")
            yield _split(replace(run, k=k), self.validation_fraction)

    def _count_latents(self, run: Run) -> tuple[int, str | None]:
        if parameters.is_count(self.n_components):
            return run.k, None
        scatter = Standardised(Scatter(run.rows, run.device), run.scaling, run.remove_mean)
        if parameters.is_auto(self.n_components):
            return self._fewer(run, counting.by_held_out_error(scatter, run.splitter, 0))[:2]
        how = pca.Solving("krylov", tol=1e-3, max_passes=None, seed=0)
        return len(pca.solve_for_share(scatter, float(self.n_components), how).residuals), None

    def _fewer(self, run: Run, linear: counting.Count) -> counting.Count:
        """How many latents this kind of model needs, where PCA needs `linear`."""
        return linear

    def _adopt(
        self,
        problem: Problem,
        model: Model,
        outcome: Outcome,
        by_row: Tensor | None = None,
        *,
        is_trained: bool = True,
    ) -> None:
        """`by_row` are the held-out errors, where they are not those of the best step."""
        assert model.limits is not None
        (progress, self.stepper_), held_out = outcome, problem.held_out
        self._fitted, self.n_components_ = model, model.n_components
        self._shaped_by = base.own(self, *_SHAPING)
        trained_on = problem.run.training if is_trained else None
        self._fingerprints = fingerprints_to_keep(trained_on, problem.run.earlier)
        self.q_limit_, self.t2_limit_ = model.limits.q, model.limits.t2
        self.history_, self.best_step_ = progress.history, progress.best_step if is_trained else 0
        self.stop_reason_ = progress.stop_reason
        self.prefix_errors_ = np.array(
            progress.best_entry()["errors"] if by_row is None else held_out.in_data_units(by_row)
        )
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

    def _saved_parameters(self) -> dict[str, Any]:
        return super()._saved_parameters() | getattr(self, "_shaped_by", {})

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
            saved, bool(self.remove_mean), lambda width: self._codec(width, self.n_components_, 0)
        )


def _split(run: Run, fraction: float) -> Run:
    """Holds out no row that an earlier model trained on; or, failing that, leaves its weights."""
    rows, earlier, is_barred = run.rows, run.earlier, None
    if earlier:
        is_barred = np.isin(run.splitter.places, run.splitter.places[earlier.knows(rows)])
        if np.mean(~is_barred) < fraction / 2:
            earlier, is_barred = earlier._replace(lends_weights=False), None
    training, held_out = budget.split(rows, run.splitter, fraction, run.k, is_barred)
    return replace(run, training=training, held_out=held_out, earlier=earlier)


def _splitter(
    rows: Rows,
    groups: Numbers | None,
    arrangement: Arrangement,
    device: torch.device,
    checkpoint: Checkpoint,
) -> Splitter:
    """A run that was saved before replicates were sought goes on with the split that it had."""
    if not checkpoint.is_from_before_ridge:
        return splitter_of(rows, groups, arrangement, device)
    is_series = arrangement is None or (isinstance(arrangement, str) and arrangement == "series")
    if groups is not None or not is_series:
        raise checkpoint.refusal("groups or arrangement")
    return Splitter.in_order(rows.total)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
