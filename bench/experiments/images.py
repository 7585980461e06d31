"""The image data sets, as rows of pixels from 0 to 1.

MedMNIST's layout has been tested on simulated files only.
"""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

from bench.experiments.common import Array, Experiment

FORMS = "a folder of IDX files, a MedMNIST .npz, or an .npz with x, y and train"
_MEDMNIST = "train_images", "test_images", "train_labels", "test_labels"
_IDX = "train-images-idx3", "t10k-images-idx3", "train-labels-idx1", "t10k-labels-idx1"


class Images(NamedTuple):
    shape: tuple[int, ...]  # any colours come first
    train: Array
    test: Array
    train_classes: Array | None = None
    test_classes: Array | None = None

    def of_classes(self, *wanted: int) -> "Images":
        return self._rows(np.isin(self.train_classes, wanted), np.isin(self.test_classes, wanted))

    def first(self, count: int | None) -> "Images":
        return self._rows(slice(count), slice(count))

    def for_validation(self) -> "Images":
        """The last tenth of the training images stands in for the test images."""
        last = len(self.train) - len(self.train) // 10
        pixels = self.train[:last], self.train[last:]
        classes = () if self.train_classes is None else np.split(self.train_classes, [last])
        return Images(self.shape, *pixels, *classes)

    def _rows(self, train: Array | slice, test: Array | slice) -> "Images":
        parts = zip(self[1:], (train, test) * 2, strict=True)
        return Images(self.shape, *(None if part is None else part[rows] for part, rows in parts))


def load(path: Path) -> Images:
    if path.is_dir():
        return _from_bytes(*(_idx(path / f"{name}-ubyte.gz") for name in _IDX))
    with np.load(path, allow_pickle=False) as file:
        if set(_MEDMNIST) <= set(file):
            return _from_bytes(*(file[key] for key in _MEDMNIST))
        if not {"x", "y", "train"} <= set(file):
            raise ValueError(f"{path} has the arrays {list(file)}, but it must be {FORMS}")
        x, y, train = file["x"], file["y"], file["train"].astype(bool)
    x = x.reshape(len(x), *[round(x.shape[1] ** 0.5)] * 2) if x.ndim == 2 else x
    return _from_bytes(x[train], x[~train], y[train], y[~train])


def offer_mnist(experiment: Experiment) -> None:
    experiment.parser.add_argument("data", type=Path, nargs="?", help=f"MNIST: {FORMS}")


def given_mnist(experiment: Experiment) -> Images:
    """Once the arguments are parsed. A rehearsal can do without."""
    options = experiment.options
    if options.data is None and not options.quick:
        experiment.parser.error("the full size needs MNIST's path")
    return load(options.data) if options.data else small_digits()


def small_digits() -> Images:
    """The 8 x 8 digits that come with scikit-learn, for a rehearsal."""
    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)
    return Images((8, 8), x[:1200], x[1200:], y[:1200], y[1200:])


def synthetic(name: str) -> Images:
    """POLCA Net's simulated `sinusoidal` and `bent` sets."""
    random = np.random.default_rng(0)
    x, y = 2 * np.pi * np.array(np.meshgrid(*[np.linspace(0, 1, 32)] * 2)).reshape(2, -1)
    if name == "sinusoidal":
        across, down = random.uniform(0.5, 1.5, (2, 2500, 1))
        first, second = random.uniform(0, 2 * np.pi, (2, 2500, 1))
        values = np.sin(across * x + first) * np.cos(down * y + second)
    else:
        a, b, c, d = random.uniform(0.1, 5, (4, 2500, 1))
        values = (np.cos(a * x + b * y) + np.cos(c * x - d * y)) / 2
    pixels = ((values + 1) / 2).astype(np.float32)
    return Images((32, 32), pixels[:2000], pixels[2000:])


def _idx(path: Path) -> Array:
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def _from_bytes(train: Array, test: Array, *classes: Array) -> Images:
    is_coloured = train.ndim == 4 and train.shape[3] == 3
    if train.dtype != np.uint8 or not (train.ndim == 3 or is_coloured):
        raise ValueError(f"images must be 2-D and of 8 bits, got {train.dtype} {train.shape[1:]}")
    if is_coloured:
        train, test = (np.moveaxis(part, 3, 1) for part in (train, test))
    pixels = (part.reshape(len(part), -1) / np.float32(255) for part in (train, test))
    return Images(train.shape[1:], *pixels, *map(np.squeeze, classes))
