"""Everything that a run needs in order to carry on as if it had never stopped."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import Tensor, nn

from odin_fast.io import archive
from odin_fast.io.files import PathLike, check_writable
from odin_fast.model import migrate
from odin_fast.rows.group import Group
from odin_fast.training.optimiser import Optimiser

_Value = TypeVar("_Value")


@dataclass
class Progress:
    """The schedule, the batches and all random draws follow from the seed and `step`."""

    step: int = 0
    best_step: int = 0
    best_score: float = float("inf")
    lowest_score: float = float("inf")  # among all states, acceptable or not
    rounds_on_plateau: int = 0
    stop_reason: str | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


class Checkpoint:
    """A file that rank 0 writes and every rank reads. With no path, it does nothing."""

    def __init__(self, path: PathLike | None, resume: bool, group: Group) -> None:
        if resume and path is None:
            raise ValueError("resume=True needs the checkpoint's path")
        self._path = path if group.rank == 0 else None
        if self._path is not None:
            check_writable(self._path)
        found = resume and path is not None and Path(path).exists()
        self._saved = archive.read(path, "checkpoint") if found and path is not None else None
        if len({flag for (flag,) in group.gather(found)}) > 1:
            raise FileNotFoundError(f"only some ranks can see {path}; put it on shared storage")
        self._further_options = migrate.checkpoint(*self._saved) if self._saved else {}
        self._run: dict[str, Any] = {}
        self._start: dict[str, Tensor] = {}

    @property
    def is_resumed(self) -> bool:
        return self._saved is not None

    def settled(self, name: str, value: _Value) -> _Value:
        """What the run began with: this JSON value, unless a saved run has its own."""
        settled: _Value = self._saved[0]["run"].get(name, value) if self._saved else value
        self._run[name] = settled
        return settled

    def options(self, seed: int) -> dict[str, Any]:
        """Those that hold for the whole of a run, whatever a later call would choose."""
        return self.settled("options", {"seed": seed}) | self._further_options

    def saved(self, prefix: str) -> dict[str, Tensor]:
        return archive.under_prefix(prefix, self._saved[1]) if self._saved else {}

    def claim(self, **run: Any) -> None:
        """Names the run, or more of it, in JSON values. A saved one must be the same."""
        self._run |= run
        saved = self._saved[0]["run"] if self._saved else {}
        if changed := [name for name in run if saved.get(name, run[name]) != run[name]]:
            raise self.refusal(", ".join(changed))

    @staticmethod
    def refusal(changed: str) -> ValueError:
        return ValueError(f"the checkpoint is from a fit with different {changed}")

    def keep_start(self, start: dict[str, Tensor]) -> None:
        """What the weights were trained against, which goes into every save."""
        self._start = start

    def save(
        self,
        progress: Progress,
        objective: nn.Module,
        optimiser: Optimiser,
        best: dict[str, Tensor],
    ) -> None:
        if self._path is None:
            return
        tensors = archive.with_prefix("current.", objective.state_dict())
        tensors |= archive.with_prefix("optimiser.", optimiser.state())
        tensors |= archive.with_prefix("best.", best) | archive.with_prefix("start.", self._start)
        header = {"run": self._run, "progress": asdict(progress)}
        archive.write(self._path, "checkpoint", header, tensors)

    def restore(
        self, objective: nn.Module, optimiser: Optimiser, errors: Callable[[], list[float]]
    ) -> tuple[Progress, dict[str, Tensor]] | None:
        """A run with no digest of its data is known by the held-out `errors`: those of its start,
        if that is not random, or else those of its last weights."""
        if self._saved is None:
            return None
        progress = Progress(**self._saved[0]["progress"])

        def are_as_at(entry: int) -> bool:
            then = progress.history[entry]["errors"]
            return np.allclose(errors(), then, rtol=0.01, atol=1e-6 * then[0], equal_nan=True)

        is_known = "data" in self._saved[0]["run"] or are_as_at(0)
        try:
            objective.load_state_dict(self.saved("current."))
        except RuntimeError as error:
            raise self.refusal("networks") from error
        if not (is_known or are_as_at(-1)):
            raise self.refusal("data")
        optimiser.restore(self.saved("optimiser."))
        return progress, self.saved("best.")
