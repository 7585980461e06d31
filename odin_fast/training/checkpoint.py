"""Everything that a run needs in order to carry on as if it had never stopped."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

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
        self._run: dict[str, Any] = {}

    @property
    def seed(self) -> int | None:
        return None if self._saved is None else int(self._saved[0]["run"]["seed"])

    def claim(self, **run: Any) -> None:
        """Names the run, in JSON values. A saved one must be the same."""
        self._run = run
        saved = run if self._saved is None else self._saved[0]["run"]
        if changed := [name for name in saved if saved[name] != run.get(name)]:
            raise ValueError(f"the checkpoint is from a run with different {', '.join(changed)}")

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
        tensors |= archive.with_prefix("best.", best)
        header = {"run": self._run, "progress": asdict(progress)}
        archive.write(self._path, "checkpoint", header, tensors)

    def restore(
        self, objective: nn.Module, optimiser: Optimiser
    ) -> tuple[Progress, dict[str, Tensor]] | None:
        if self._saved is None:
            return None
        header, tensors = self._saved
        progress = Progress(**header["progress"])
        objective.load_state_dict(archive.under_prefix("current.", tensors))
        optimiser.restore(archive.under_prefix("optimiser.", tensors))
        return progress, archive.under_prefix("best.", tensors)
