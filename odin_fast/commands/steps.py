"""The steps that `--preprocess` names."""

import re
from functools import partial
from typing import Any

import numpy as np

from odin_fast import preprocessing
from odin_fast.preprocessing.step import Step

_KINDS = {name.lower(): getattr(preprocessing, name) for name in preprocessing.__all__}
_KINDS["msc"] = partial(preprocessing.EMSC, 0)
_SHORT = {
    "savgol": "savitzkygolay",
    "sg": "savitzkygolay",
    "fill": "fillgaps",
    "normalize": "normalise",
}
_MOST_POINTS = 2**20


def step_from(text: str) -> Step:
    """Such as `snv`, `crop=950:1550` or `savgol=11,2,derivative=1`."""
    name, _, settings = text.partition("=")
    name = re.sub(r"[-_ ]", "", name.lower())
    if (kind := _KINDS.get(_SHORT.get(name, name))) is None:
        raise ValueError(
            f"--preprocess {text}: the steps are {', '.join(sorted(_KINDS))} (or savgol)"
        )
    try:
        given = [part.rpartition("=") for part in re.split("[:,]", settings) if settings]
        values = [_setting(value) for key, _, value in given if not key]
        named = {key.strip(): _setting(value) for key, _, value in given if key}
        if kind in (preprocessing.Crop, preprocessing.Exclude) and len(values) != 2 and not named:
            raise ValueError(f"give a range, such as {name}=950:1550")
        if kind is preprocessing.Resample and values:
            values = [_grid(values)]
        step: Step = kind(*values, **named)
    except (TypeError, ValueError) as error:
        raise ValueError(f"--preprocess {text}: {error}") from error
    return step


def _setting(text: str) -> Any:
    """A number, a word, or None. The step checks which it is."""
    text = text.strip()
    try:
        return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)
    except ValueError:
        return text.lower() or None


def _grid(values: list[Any]) -> Any:
    if len(values) != 3 or not all(isinstance(v, int | float) for v in values) or not values[2]:
        raise ValueError("give a grid, such as resample=400:1800:2, or nothing")
    first, last, step = values
    if not (count := abs((last - first) / step) + 1 + 1e-9) <= _MOST_POINTS:
        raise ValueError(f"the limit is {_MOST_POINTS:,} points")
    return first + np.copysign(step, last - first) * np.arange(int(count))
