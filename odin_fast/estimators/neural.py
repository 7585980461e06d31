"""What the models with a network share: their options, and a fit on the one training loop."""

import copy
import hashlib
import sys
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.data.files import PathLike
from odin_fast.data.preprocessing import Preprocessing, Scaling
from odin_fast.data.rows import Rows
from odin_fast.estimators import base, limits, model_file, parameters
from odin_fast.estimators.anchoring import Anchoring
from odin_fast.estimators.codec import Codec, Network, built, ends_in_sigmoid
from odin_fast.estimators.linear_start import LinearStart, fit_linear_start
from odin_fast.estimators.validation import Validation
from odin_fast.nn import MLP, DendriticDecoder
from odin_fast.nn.objectives import Objective
from odin_fast.training import budget, feed
from odin_fast.training.checkpoint import Checkpoint, Progress
from odin_fast.training.loop import Plan, Verdict, train
from odin_fast.training.optimiser import Schedule


class Setup(NamedTuple):
    """A run before its first step."""

    rows: Rows
    start: LinearStart
    codec: Codec
    targets: Tensor  # a row for each of the source's, in the network's units; often no columns
    anchoring: Anchoring | None = None


@dataclass(eq=False, repr=False)
class NeuralEstimator(base.Estimator):
    """The options that `ODIN`, `POLCA`, `Autoencoder` and `BetaVAE` share."""

    _saved_attributes: ClassVar[tuple[str, ...]] = (
        *("prefix_errors_", "pca_prefix_errors_", "history_", "best_step_", "stop_reason_"),
        *("_centre", "_pca_axes"),
    )

    n_components: int = 2
    _: KW_ONLY
    network: Network | None = None
    subspace: int | Literal["auto"] | None = "auto"
    scaling: Scaling = None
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

    def fit(
        self, X: Any, y: Any = None, *, checkpoint: PathLike | None = None, resume: bool = False
    ) -> Self:
        """Fits to raw values: an array, memory map, DataFrame, HDF5 data set or `read(...)`.

        Ctrl-C stops the training and keeps the best state so far.

        Args:
            y: the variables for `ODIN`'s anchors, or the classes for `POLCA`'s class loss. NaN
                marks a row as unlabelled. Otherwise it is ignored.
            checkpoint: a file to keep the run's state in.
            resume: carry on from that file if it exists, to the same model as an unbroken run.
        """
        self._check_parameters()
        group, device = self._group(), self._device()
        saved = Checkpoint(checkpoint, resume, group)
        with (
            base.unchanged_on_failure(self),
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            rows = self._rows(X, group, reset=True)
            base.check_enough_rows(rows, self.n_components)
            seed = self._seed(group) if saved.seed is None else saved.seed
            training, held_out = budget.split(rows, self.validation_fraction, self.n_components)
            setup = self._set_up(training, self._targets(y, rows), seed)
            validation = Validation(held_out, setup.targets, setup.start, device)
            if setup.anchoring and self._starts_linear():
                validation.measure_against(setup.codec, int(self.n_components))
            saved.claim(seed=seed, **self._identity(rows, setup, validation))

            progress = self._train(setup, validation, saved, seed)
            with torch.no_grad():
                self._settle(setup, validation)
            self._adopt(setup)
            self._set_limits(held_out, training)
            if self._gained_nothing(progress):  # then there is no use in holding rows back
                self._adopt(self._set_up(rows, setup.targets, seed))
            self._record(progress, validation)
        return self

    # What a model must say about itself, and what it may.

    def _objective(self, setup: Setup, batch_rows: float) -> Objective:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        parameters.check_shared(self, self._network())

    def _targets(self, y: Any, rows: Rows) -> Tensor:
        return torch.empty(len(rows), 0, dtype=torch.float64)

    def _build(self, preprocessing: Preprocessing, k: int) -> Codec:
        return Codec(preprocessing, *built(self._network(), preprocessing.width, k), k)

    def _starts_linear(self) -> bool:
        return False

    def _set_up(self, rows: Rows, targets: Tensor, seed: int) -> Setup:
        network, subspace, k = self._network(), self.subspace, int(self.n_components)
        if subspace == "auto" and not (self._starts_linear() and isinstance(network, MLP)):
            subspace = None
        raw = ends_in_sigmoid(network, k)
        if raw:
            rows.require_unit_interval()
        start = fit_linear_start(
            rows,
            k,
            subspace=subspace if subspace in ("auto", None) else int(subspace),
            scaling=self.scaling,
            remove_mean=bool(self.remove_mean),
            raw=raw,
            wide=bool(targets.shape[1]),
            device=self._device(),
            seed=seed,
        )
        torch.default_generator.manual_seed(seed)
        return Setup(rows, start, self._build(start.preprocessing, k), targets)

    def _is_worth_training(self, validation: Validation) -> bool:
        return True

    def _judge(self, objective: Objective, validation: Validation) -> Verdict:
        return validation.judge_objective(objective)

    def _settle(self, setup: Setup, validation: Validation) -> None:
        setup.codec.signs = validation.latent_signs(setup.codec.encoder, setup.start)

    def _gained_nothing(self, progress: Progress) -> bool:
        return False

    # The rest is the same for all.

    def _network(self) -> Network:
        return MLP() if self.network is None else self.network

    def _whole_decoder(self, setup: Setup, weight: float) -> DendriticDecoder:
        """Trains on all k latents together, and can still be judged on every prefix."""
        k = int(self.n_components)
        weights = [0.0] * (k - 1) + [weight]
        return DendriticDecoder(setup.codec.decoder, k, weights=weights, sampled=True)

    def _identity(self, rows: Rows, setup: Setup, validation: Validation) -> dict[str, Any]:
        """What must not change between a run and its resumption."""
        options = model_file.parameters_as_json(self)
        for name in ("verbose", "device"):
            del options[name]
        places = torch.arange(len(rows), dtype=torch.float64) + rows.first
        summary = [
            float(setup.start.preprocessing.unit),
            *setup.start.errors.tolist(),
            *validation.linear_errors(),
            *rows.group.sum(places.cos() @ setup.targets.nan_to_num(-1)).tolist(),
        ]
        # Rounded, so that another thread count still recognises the same data.
        digest = hashlib.sha256(" ".join(f"{value:.3e}" for value in summary).encode()).hexdigest()
        return {**options, "data": [rows.total, rows.width, digest], "ranks": rows.group.size}

    def _train(
        self, setup: Setup, validation: Validation, checkpoint: Checkpoint, seed: int
    ) -> Progress:
        rows, device = setup.rows, self._device()
        own_rows, all_rows = budget.batch_rows(rows, int(self.batch_size))
        objective = self._objective(setup, all_rows / rows.group.size).to(device)
        steps, steps_per_round = budget.steps(rows.total / all_rows, self.epochs)
        plan = Plan(
            steps=steps if self._is_worth_training(validation) else 0,
            steps_per_round=steps_per_round,
            learning_rate=float(self.learning_rate),
            schedule=self.schedule,
            bfloat16=budget.use_bfloat16(self.precision, objective, device),
            seed=seed,
            device=device,
            group=rows.group,
            show_progress=_is_watched() if self.verbose is None else bool(self.verbose),
            has_unused_parameters=setup.codec.is_ensemble,
        )
        batches = feed.batches(rows, setup.targets, setup.start.preprocessing, own_rows, plan)
        return train(
            objective, batches, lambda: self._judge(objective, validation), plan, checkpoint
        )

    def _adopt(self, setup: Setup) -> None:
        # In float64, a row's latents do not depend on how the matrix library blocks its batch.
        self._model = setup.codec.cpu().double().eval().requires_grad_(False)
        self.n_components_ = int(self.n_components)
        preprocessing = setup.start.preprocessing
        self._centre = (preprocessing.mean + setup.start.centre).numpy()
        self._pca_axes = setup.start.axes.numpy().copy()
        self._latent_mean, self._latent_covariance = limits.moments(self._sample(setup.rows)[1])

    def _set_limits(self, held_out: Rows, training: Rows) -> None:
        q, t_squared = [], []
        for x, z in (self._sample(held_out), self._sample(training, 512)):
            q.append(self._residuals(x, z).square().sum(1))
            t_squared.append(limits.t_squared(z, self._latent_mean, self._latent_covariance))
        x = x / self._channel_scale()
        variance = float(x.var(0, correction=0).sum())
        floor = limits.rounding_floor(x.mean(0).numpy(), variance, training.dtype)
        self.q_limit_ = max(limits.limit_from_few(*q), floor)
        self.t2_limit_ = limits.limit_from_few(*t_squared)

    def _sample(self, rows: Rows, most: int = 4096) -> tuple[Tensor, Tensor]:
        x = rows.sample(most)
        return x, self._encoder(x.device)(x)

    def _record(self, progress: Progress, validation: Validation) -> None:
        self.history_, self.best_step_ = progress.history, progress.best_step
        self.stop_reason_ = progress.stop_reason
        self.prefix_errors_ = np.array(progress.best_entry()["errors"])
        self.pca_prefix_errors_ = np.array(validation.linear_errors())
        if progress.stop_reason in ("diverged", "interrupted"):
            advice = "; try a lower learning_rate" * (progress.stop_reason == "diverged")
            warnings.warn(
                f"training {progress.stop_reason} by step {progress.step}, so the best state, "
                f"from step {progress.best_step}, was kept{advice}",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _encoder(self, device: torch.device) -> Callable[[Tensor], Tensor]:
        model = self._model if device.type == "cpu" else copy.deepcopy(self._model).to(device)
        rows = 8192 if device.type == "cuda" else min(512, 2**18 // self.n_features_in_ + 32)
        return lambda x: torch.cat([model(part) for part in x.split(rows)])

    def _differentiable_latents(self, x: Tensor) -> Tensor:
        latents: Tensor = self._model(x)
        return latents

    def _decode(self, latents: Tensor) -> Tensor:
        parts = [self._model.decode(part) for part in latents.split(512)]
        return torch.cat(parts) if parts[1:] else parts[0]

    def _removes_mean(self) -> bool:
        return self._model.preprocessing.remove_mean

    def _channel_scale(self) -> Tensor:
        return self._model.preprocessing.scale

    def _network_state(self) -> dict[str, Tensor]:
        return self._model.state_dict()

    def _restore_network(self, state: dict[str, Tensor]) -> None:
        basis = state.get("preprocessing.basis")
        subspace = None if basis is None else basis.shape[1]
        with torch.random.fork_rng([]):
            preprocessing = Preprocessing(self.n_features_in_, subspace, bool(self.remove_mean))
            model = self._build(preprocessing, self.n_components_).double()
        try:
            model.load_state_dict(state)
        except RuntimeError as error:
            raise ValueError(f"the saved weights do not fit the network: {error}") from error
        self._model = model.eval().requires_grad_(False)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
