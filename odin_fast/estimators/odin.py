"""The non-linear model."""

import copy
import hashlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from odin_fast.data.files import PathLike
from odin_fast.data.preprocessing import Preprocessing, Scaling
from odin_fast.data.rows import Rows
from odin_fast.estimators import base, model_file
from odin_fast.estimators.autoencoder import Autoencoder, Network, ends_in_sigmoid
from odin_fast.estimators.linear_start import LinearStart, fit_linear_start
from odin_fast.estimators.odin_parameters import check_parameters
from odin_fast.estimators.validation import Validation
from odin_fast.nn import MLP, DendriticDecoder, OrthogonalityPenalty
from odin_fast.nn.corrected import CorrectedEncoder
from odin_fast.nn.objective import OdinObjective
from odin_fast.nn.penalty import Kind
from odin_fast.training import budget, feed
from odin_fast.training.checkpoint import Checkpoint, Progress
from odin_fast.training.loop import Plan, train
from odin_fast.training.optimiser import Schedule

# With a linear start, both weigh against errors relative to PCA's. On real spectra these values
# cost a few percent of error, and take the agreement of modes between seeds from 0.8 to over 0.99.
_PENALTY_STRENGTH = 6.0
_TETHER = 0.3


class ODIN(base.Estimator):
    """An autoencoder whose latents come out ordered, uncorrelated and the same on every run.

    By default it starts from PCA, learns a non-linear correction, and keeps that correction only
    if held-out rows show it to be safe at every prefix.

    Args:
        n_components: the number of latents, k.
        network: `MLP(...)` (the default), `Conv(...)`, or your own (encoder, decoder) modules.
        init: `"linear"` corrects PCA; `"random"` trains the bare network, as the paper does.
        subspace: train within this many leading linear components, or None for all channels.
            `"auto"` chooses 32 to 256 for an MLP with a linear start, and otherwise None.
        ensemble: one decoder for each prefix, instead of a shared one.
        stiefel: also train the linear path, keeping it orthonormal.
        prefixes: `"exact"` decodes every prefix; `"sampled"` one a row, which is unbiased.
            `"auto"` samples, except for an ensemble.
        prefix_weights: k weights on the prefixes; 0 leaves one out. With a linear start they
            apply to each error divided by PCA's, so weak latents count as much as strong ones.
        penalty, orth_weight: the kind of `OrthogonalityPenalty`, and its weight.
        scaling: divide each channel by its spread (`"channel"`) or root mean (`"poisson"`).
        remove_mean: subtract each spectrum's own mean first.
        epochs: passes over the data; by default 500, or 2,000 steps if that is less.
        batch_size, learning_rate: for Adam. The batch is shared out among the ranks.
        schedule: `"cosine"`, or `"step"`, which halves the rate four times and stops on a plateau.
        validation_fraction: the share held out, in contiguous blocks and up to 32,768 rows.
            With 0 the training rows judge the model, so nothing guards against overfitting.
        precision: `"auto"` uses bfloat16 for large networks, where the hardware has it.
        device: `"auto"`, `"cpu"` or a CUDA device.
        distributed: if torch has a process group, fit on all ranks' `X` together.
        verbose: show a progress bar; None does so only in a terminal or notebook.

    Attributes:
        prefix_errors_, pca_prefix_errors_: (k,) held-out mean squared errors, after `scaling`.
        history_: a dict for each validation: step, learning_rate, loss, score and errors.
        best_step_: the step whose state was kept; 0 is the start.
        stop_reason_: `"finished"`, `"plateau"`, `"diverged"` or `"interrupted"`.
    """

    _saved_attributes = (
        "prefix_errors_",
        "pca_prefix_errors_",
        "history_",
        "best_step_",
        "stop_reason_",
    )

    def __init__(
        self,
        n_components: int = 2,
        *,
        network: Network | None = None,
        init: Literal["linear", "random"] = "linear",
        subspace: int | Literal["auto"] | None = "auto",
        ensemble: bool = False,
        stiefel: bool = False,
        prefixes: Literal["auto", "exact", "sampled"] = "auto",
        prefix_weights: Sequence[float] | None = None,
        penalty: Kind = "correlation",
        orth_weight: float = 1.0,
        scaling: Scaling = None,
        remove_mean: bool = False,
        epochs: int | None = None,
        batch_size: int = 512,
        learning_rate: float = 3e-3,
        schedule: Schedule = "cosine",
        validation_fraction: float = 0.1,
        precision: Literal["auto", "float32", "bfloat16"] = "auto",
        device: str | torch.device = "auto",
        distributed: bool = True,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.network = network
        self.init = init
        self.subspace = subspace
        self.ensemble = ensemble
        self.stiefel = stiefel
        self.prefixes = prefixes
        self.prefix_weights = prefix_weights
        self.penalty = penalty
        self.orth_weight = orth_weight
        self.scaling = scaling
        self.remove_mean = remove_mean
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.validation_fraction = validation_fraction
        self.precision = precision
        self.device = device
        self.distributed = distributed
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: object = None, *, checkpoint: PathLike | None = None, resume: bool = False
    ) -> Self:
        """Fits to raw values: an array, memory map, DataFrame, HDF5 data set or `read(...)`.

        Ctrl-C stops the training and keeps the best state so far.

        Args:
            checkpoint: a file to keep the run's state in.
            resume: carry on from that file if it exists, to the same model as an unbroken run.
        """
        check_parameters(self, self._network())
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
            start, model = self._start(training, device, seed)
            validation = Validation(held_out, start, device)
            saved.claim(seed=seed, **self._identity(rows, start, validation))

            worth_training = self.init == "random" or validation.could_accept(self.prefix_weights)
            progress = self._train(model, training, start, validation, saved, seed, worth_training)
            if self.init == "random":
                with torch.no_grad():
                    model.signs = validation.latent_signs(model.encoder, start)
            elif progress.best_step == 0 and progress.stop_reason != "interrupted":
                # Nothing beat PCA, so there is no more use in holding rows back from it.
                _, model = self._start(rows, device, seed)
            self._adopt(model, progress, validation)
        return self

    def _network(self) -> Network:
        return MLP() if self.network is None else self.network

    def _build(self, preprocessing: Preprocessing, k: int) -> Autoencoder:
        options = {"stiefel": bool(self.stiefel), "ensemble": bool(self.ensemble)}
        return Autoencoder(
            preprocessing, self._network(), k, linear_path=self.init == "linear", **options
        )

    def _start(
        self, rows: Rows, device: torch.device, seed: int
    ) -> tuple[LinearStart, Autoencoder]:
        network, subspace = self._network(), self.subspace
        if subspace == "auto" and not (self.init == "linear" and isinstance(network, MLP)):
            subspace = None
        raw = ends_in_sigmoid(network, self.n_components)
        if raw:
            rows.require_unit_interval()
        start = fit_linear_start(
            rows,
            int(self.n_components),
            subspace=subspace if subspace in ("auto", None) else int(subspace),
            scaling=self.scaling,
            remove_mean=bool(self.remove_mean),
            raw=raw,
            device=device,
            seed=seed,
        )
        torch.manual_seed(seed)
        model = self._build(start.preprocessing, int(self.n_components))
        if self.init == "linear":
            assert isinstance(model.encoder, CorrectedEncoder)
            start.configure(model.encoder.path)
        return start, model

    def _identity(self, rows: Rows, start: LinearStart, validation: Validation) -> dict[str, Any]:
        """What must not change between a run and its resumption."""
        parameters = model_file.parameters_as_json(self)
        for name in ("verbose", "device"):
            del parameters[name]
        # Rounded, so that another thread count still recognises the same data.
        summary = [
            float(start.preprocessing.unit),
            *start.errors.tolist(),
            *validation.linear_errors(),
        ]
        digest = hashlib.sha256(" ".join(f"{value:.3e}" for value in summary).encode()).hexdigest()
        return {**parameters, "data": [rows.total, rows.width, digest], "ranks": rows.group.size}

    def _train(
        self,
        model: Autoencoder,
        rows: Rows,
        start: LinearStart,
        validation: Validation,
        checkpoint: Checkpoint,
        seed: int,
        worth_training: bool,
    ) -> Progress:
        k, device, guarded = int(self.n_components), self._device(), self.init == "linear"
        weights = torch.tensor(
            np.ones(k) if self.prefix_weights is None else np.array(self.prefix_weights, float)
        )
        # From a linear start each error counts relative to PCA's, so every term is near 1 whatever
        # the data's range, and so is the penalty. Otherwise they are mean squares, as in the paper.
        sizes = (
            start.errors[1:].clamp(min=1e-9 * start.errors[0] + 1e-30)
            if guarded
            else start.preprocessing.width
        )
        sampled = self.prefixes != "exact" and not self.ensemble
        decoder = DendriticDecoder(model.decoder, k, weights=weights / sizes, sampled=sampled)
        own_rows, all_rows = budget.batch_rows(rows, int(self.batch_size))
        objective = OdinObjective(
            model.encoder,
            decoder,
            OrthogonalityPenalty(k, self.penalty, distributed=rows.group.size > 1),
            float(self.orth_weight) * (_PENALTY_STRENGTH if guarded else 1),
            all_rows / rows.group.size,
            _TETHER if guarded else 0,
        ).to(device)
        steps, steps_per_round = budget.steps(rows.total / all_rows, self.epochs)
        plan = Plan(
            steps=steps if worth_training else 0,
            steps_per_round=steps_per_round,
            learning_rate=float(self.learning_rate),
            schedule=self.schedule,
            bfloat16=budget.use_bfloat16(self.precision, objective, device),
            seed=seed,
            device=device,
            group=rows.group,
            show_progress=_is_watched() if self.verbose is None else bool(self.verbose),
            has_unused_parameters=bool(self.ensemble),
        )
        judge: Any = validation.judge_correction if guarded else validation.judge
        return train(
            objective,
            feed.batches(rows, start.preprocessing, own_rows, plan),
            lambda: judge(model.encoder, decoder, weights),
            plan,
            checkpoint,
        )

    def _adopt(self, model: Autoencoder, progress: Progress, validation: Validation) -> None:
        # In float64, a row's latents do not depend on how the matrix library blocks its batch.
        self._model = model.cpu().double().eval().requires_grad_(False)
        self.history_, self.best_step_ = progress.history, progress.best_step
        self.stop_reason_ = progress.stop_reason
        best = next(entry for entry in progress.history if entry["step"] == progress.best_step)
        self.prefix_errors_ = np.array(best["errors"])
        self.pca_prefix_errors_ = np.array(validation.linear_errors())
        self.n_components_ = int(self.n_components)
        if progress.stop_reason in ("diverged", "interrupted"):
            advice = "; try a lower learning_rate" * (progress.stop_reason == "diverged")
            warnings.warn(
                f"training {progress.stop_reason} by step {progress.step}, so the best state, "
                f"from step {progress.best_step}, was kept{advice}",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _encode(self, blocks: Iterator[Tensor], device: torch.device) -> Iterator[Tensor]:
        model = self._model if device.type == "cpu" else copy.deepcopy(self._model).to(device)
        for block in blocks:
            yield torch.cat([model(part) for part in block.split(8192 if block.is_cuda else 512)])

    def _decode(self, latents: Tensor) -> Tensor:
        return self._model.decode(latents)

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
