"""Turns pytest-benchmark's JSON into a Markdown table and a plot."""

from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Result = dict[str, Any]


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def ratio(value: float) -> str:
    return f"{value:.0f}" if value >= 20 else f"{value:.2f}"


def beside_ceiling(achieved: float, ceiling: float) -> str:
    return f"{achieved / ceiling:.0%} of {ceiling:.0f}" if achieved else ""


def table(results: list[Result]) -> str:
    header = [
        "Work",
        "Ours",
        "Baseline",
        "Its time",
        "Speed-up (range)",
        "GB/s",
        "GFLOP/s",
        "Notes",
    ]
    rows = []
    for result in results:
        ours = [result["work"], duration(result["seconds"])]
        rest = [beside_ceiling(*result["bandwidth"]), beside_ceiling(*result["rate"])]
        rest.append("; ".join(result.get("notes", [])))
        for baseline in result["baselines"]:
            ratios = baseline["ratios"]
            speed_up = (
                f"**{ratio(median(ratios))}x** ({ratio(min(ratios))} to {ratio(max(ratios))})"
            )
            rows.append([*ours, baseline["name"], duration(baseline["seconds"]), speed_up, *rest])
            ours, rest = [""] * len(ours), [""] * len(rest)
    used = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line[i] for i in used)} |\n" for line in lines)


def plot(results: list[Result], path: Path) -> None:
    pairs = [(result, baseline) for result in results for baseline in result["baselines"]]
    counted = [result for result in results if result["rate"][0]]
    figure = Figure(figsize=(14 if counted else 9, 1.2 + 0.3 * len(pairs)), layout="constrained")
    panels = figure.subplots(1, 2 if counted else 1, squeeze=False)[0]

    labels = [
        f"{result['work']} vs {baseline['name']}".replace("`", "") for result, baseline in pairs
    ]
    speed_ups = np.array([median(baseline["ratios"]) for _, baseline in pairs])
    bars = panels[0].barh(labels, speed_ups - 1, left=1, color=np.where(speed_ups < 1, "C3", "C0"))
    panels[0].bar_label(bars, [f" {ratio(value)}x " for value in speed_ups])
    panels[0].axvline(1, color="black", linewidth=0.8)
    panels[0].set(xscale="log", xlabel="speed-up", xlim=(speed_ups.min() / 3, speed_ups.max() * 3))
    if counted:
        places = np.arange(len(counted))
        for shift, key, label in ((-0.2, "bandwidth", "GB/s"), (0.2, "rate", "FLOP/s")):
            shares = [100 * result[key][0] / result[key][1] for result in counted]
            panels[1].barh(places + shift, shares, height=0.4, label=label)
        panels[1].set_yticks(places, [result["work"].replace("`", "") for result in counted])
        panels[1].axvline(100, color="black", linewidth=0.8)
        panels[1].set_xlabel("% of the measured ceiling")
        panels[1].legend()
    for panel in panels:
        panel.invert_yaxis()
    figure.savefig(path, dpi=100)
