"""Agilent's `.asp`: a number a line. The count, the ends of the axis and three settings lead."""

from pathlib import Path

import numpy as np

from odin_fast.io.reading.decoding import text_of
from odin_fast.io.reading.numbers import numbers_in
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_channels
from odin_fast.rows.spectra import Spectra


def read(path: Path, options: Options) -> Spectra:
    text = text_of(path, options.encoding)
    require_channels(text.count("\n") - 6)
    numbers = numbers_in(text.split())
    if len(numbers) < 7 or numbers[0] != len(numbers) - 6 or not np.isfinite(numbers[:6]).all():
        raise ValueError("it must have six numbers, and then as many as the first of them says")
    return Spectra(numbers[None, 6:], np.linspace(numbers[1], numbers[2], len(numbers) - 6))
