"""The `race` fixture: ours against its rivals, in turns, so a noisy machine slows all alike."""

import time
from dataclasses import dataclass
from statistics import median
from typing import Any

import pytest
import torch

from bench import measure
from bench.measure import Work


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu")
    parser.addoption("--threads", type=int, default=2)
    parser.addoption("--quick", action="store_true")
    parser.addoption("--soil")


@dataclass
class Race:
    benchmark: Any
    device: torch.device
    quick: bool

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def compiled(self, function: Any) -> Any:
        torch.compiler.reset()
        return torch.compile(
            function, dynamic=False, backend="aot_eager" if self.quick else "inductor"
        )

    def run(
        self,
        work: str,
        ours: Work,
        rivals: dict[str, dict[str, Work]],
        *,
        rounds: int = 9,
        is_long: bool = False,
        rests: bool = False,
        nbytes: float = 0,
        operations: float = 0,
    ) -> None:
        """Each group of rivals is one baseline, and its fastest member stands for it.

        Long work is timed once a round by the wall clock, so on a GPU it must wait for its result.
        NumPy, SciPy and torch each have threads that spin for a while after their work, and slow
        the next entrant's. So a race between them `rests` before each turn.
        """
        entrants = {(group, name): run for group in rivals for name, run in rivals[group].items()}
        times: dict[Any, list[float]] = {key: [] for key in ("ours", *entrants)}
        ceilings = []
        clock = torch.device("cpu") if is_long else self.device

        def warm(key: Any, run: Work) -> None:
            time.sleep(0.2 * rests)
            # A short run is timed the second time, with caches and the allocator as in a loop.
            if not is_long and (not times[key] or times[key][-1] < 0.25):
                run()

        def rivals_turn() -> None:
            for key, run in entrants.items():
                warm(key, run)
                times[key].append(measure.seconds(run, clock))
            ceilings.append(measure.ceilings(self.device))
            warm("ours", ours)

        self.benchmark.pedantic(
            lambda: times["ours"].append(measure.seconds(ours, clock)),
            setup=rivals_turn,
            rounds=self.size(rounds, 1),
        )
        baselines = []
        for group in rivals:
            name = min(rivals[group], key=lambda name: median(times[group, name]))
            theirs = times[group, name]
            ratios = [a / b for a, b in zip(theirs, times["ours"], strict=True)]
            label = group if len(rivals[group]) == 1 else f"{group} ({name})"
            baselines.append({"name": label, "seconds": median(theirs), "ratios": ratios})
        seconds = median(times["ours"])
        bandwidth, rate = (median(values) for values in zip(*ceilings, strict=True))
        self.benchmark.extra_info.update(
            work=work,
            seconds=seconds,
            baselines=baselines,
            bandwidth=[nbytes / seconds / 1e9, bandwidth],
            rate=[operations / seconds / 1e9, rate],
        )

    def note(self, text: str) -> None:
        self.benchmark.extra_info.setdefault("notes", []).append(text)


@pytest.fixture
def race(benchmark: Any, request: pytest.FixtureRequest) -> Race:
    option = request.config.option
    torch.manual_seed(0)
    torch.set_num_threads(option.threads)
    return Race(benchmark, torch.empty(0, device=option.device).device, option.quick)
