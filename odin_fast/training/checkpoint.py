"""Everything that a run needs in order to carry on as if it had never stopped."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from odin_fast.data import archive
from odin_fast.data.files import PathLike, check_writable
from odin_fast.data.group import Group
from odin_fast.training.optimiser import Optimiser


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

    def best_entry(self) -> dict[str, Any]:
        return next(entry for entry in self.history if entry["step"] == self.best_step)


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
        self.is_version_1 = self._saved is not None and not self.saved("start.")
        if self._saved and self.is_version_1:  # its digest of the data hangs on its own rounding
            self._saved[0]["run"]["data size"] = self._saved[0]["run"].pop("data")[:2]
        if self._saved:  # earlier releases had none
            self._saved[0]["run"].setdefault("weight_decay", 0.0)
        # Such a run stays one through later saves: it trains by Adam alone, on its plain split.
        self.is_from_before_ridge = bool(
            self._saved and self._saved[0]["run"].get("before ridge", True)
        )
        self._run: dict[str, Any] = {"before ridge": self.is_from_before_ridge}
        self._start: dict[str, Tensor] = {}

    @property
    def seed(self) -> int | None:
        return None if self._saved is None else int(self._saved[0]["run"]["seed"])

    def saved(self, prefix: str) -> dict[str, Tensor]:
        return archive.under_prefix(prefix, self._saved[1]) if self._saved else {}

    def claim(self, **run: Any) -> None:
        """Names the run, or more of it, in JSON values. A saved one must be the same."""
        self._run |= run
        saved = self._saved[0]["run"] if self._saved else {}
        if changed := [name for name in run if saved.get(name, run[name]) != run[name]]:
            raise self.refusal(", ".join(changed))

    def had_errors(self, errors: list[float], entry: int) -> bool:
        """Knows the data by what the weights of one validation make of its held-out rows."""
        assert self._saved is not None
        saved = self._saved[0]["progress"]["history"][entry]["errors"]
        return np.allclose(errors, saved, rtol=0.01, atol=1e-6 * saved[0], equal_nan=True)

    @staticmethod
    def refusal(changed: str) -> ValueError:
        return ValueError(f"the checkpoint is from a run with different {changed}")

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
        self, objective: nn.Module, optimiser: Optimiser
    ) -> tuple[Progress, dict[str, Tensor]] | None:
        if self._saved is None:
            return None
        try:
            objective.load_state_dict(self.saved("current."))
        except RuntimeError as error:
            raise self.refusal("networks") from error
        optimiser.restore(self.saved("optimiser."))
        return Progress(**self._saved[0]["progress"]), self.saved("best.")
