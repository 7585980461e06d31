"""POLCA Net paper, Table 1: POLCA, ODIN, a plain autoencoder and PCA on images, by prefix."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from skimage import metrics
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

from bench.experiments import images
from bench.experiments.common import Array, Experiment, Settings, figures
from odin_fast import ODIN, POLCA, Autoencoder, LinearODIN
from odin_fast.nn import MLP


def odin(k: int, last_weight: float = 1, **settings: Any) -> ODIN:
    weights = [1.0] * (k - 1) + [last_weight]
    return ODIN(k, init="random", orth_weight=0.002, prefix_weights=weights, **settings)


SUPERVISED = "POLCA, class loss"
MODELS = {
    "POLCA": POLCA,
    SUPERVISED: functools.partial(POLCA, classification_weight=0.01),
    "ODIN": odin,
    "ODIN, last prefix weighted": functools.partial(odin, last_weight=100),
    "Autoencoder": Autoencoder,
    "PCA": LinearODIN,
}
CLASSIFIERS = {
    "perceptron": lambda: Perceptron(random_state=0),
    "ridge": RidgeClassifier,
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "linear SVM": lambda: LinearSVC(random_state=0),
}


class Recipe(NamedTuple):
    """The same for every model of a data set. All but k were chosen with --validation."""

    k: int
    steps: int
    batch_size: int
    settings: Settings


def recipe_for(name: str) -> Recipe:
    if name == "sinusoidal":
        settings = {"subspace": 48, "learning_rate": 5e-3, "weight_decay": 0.03}
        return Recipe(8, 10_000, 64, settings | {"network": MLP((256, 128))})
    if name == "bent":
        # 2,000 images are few, so the encoder is linear and the decoder's weights decay.
        torch.manual_seed(0)
        k, width, hidden = 46, 176, 1024
        decoder = nn.Sequential(nn.Linear(k, hidden), nn.SiLU(), nn.Linear(hidden, width))
        settings = {"subspace": width, "learning_rate": 0.01, "weight_decay": 0.3}
        return Recipe(k, 12_000, 128, settings | {"network": (nn.Linear(width, k), decoder)})
    settings = {"network": MLP((256, 128), sigmoid=True), "learning_rate": 5e-3}
    return Recipe(11 if name == "MNIST" else 8, 6000, 128, settings)


def fitted(name: str, recipe: Recipe, data: images.Images, device: str) -> Any:
    if name == "PCA":
        return LinearODIN(recipe.k, device=device).fit(data.train)
    training = {
        "batch_size": recipe.batch_size,
        "epochs": max(1, round(recipe.steps * recipe.batch_size / len(data.train))),
        "validation_fraction": min(0.03, 300 / len(data.train)),
    }
    model = MODELS[name](recipe.k, device=device, random_state=0, **training, **recipe.settings)
    return model.fit(data.train, data.train_classes if name == SUPERVISED else None)


def psnr(originals: Array, decoded: Array) -> float:
    """Like the other measures, a mean over the images, with the decodings not clipped."""
    pairs = zip(originals, decoded, strict=True)
    return float(np.mean([metrics.peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]))


def image_quality(data: images.Images, decoded: Array) -> dict[str, str]:
    pairs = list(zip(*(x.reshape(-1, *data.shape) for x in (data.test, decoded)), strict=True))
    colours = 0 if len(data.shape) == 3 else None
    nrmse = [metrics.normalized_root_mse(*pair) for pair in pairs]
    ssim = [metrics.structural_similarity(*p, data_range=1, channel_axis=colours) for p in pairs]
    return {
        "PSNR": f"{psnr(data.test, decoded):.2f}",
        "NRMSE": f"{np.mean(nrmse):.2f}",
        "SSIM": f"{np.mean(ssim):.2f}",
    }


def classification(data: images.Images, train: Array, test: Array) -> dict[str, str]:
    if data.train_classes is None:
        return {}
    scaler, scores = StandardScaler().fit(train), {}
    for name, make in CLASSIFIERS.items():
        classifier = make() if data.train_classes.ndim == 1 else MultiOutputClassifier(make())
        classifier.fit(scaler.transform(train), data.train_classes)
        pair = data.test_classes, classifier.predict(scaler.transform(test))
        scores[name] = accuracy_score(*pair), f1_score(*pair, average="weighted", zero_division=0)
    scores["mean"] = np.mean(list(scores.values()), 0)
    return {f"{name}: accuracy, F1": figures(pair) for name, pair in scores.items()}


def run(name: str, recipe: Recipe, data: images.Images, device: str) -> dict[str, Any]:
    started = time.perf_counter()
    model = fitted(name, recipe, data, device)
    minutes = {"minutes": f"{(time.perf_counter() - started) / 60:.1f}"}
    train, test = model.transform(data.train), model.transform(data.test)
    quality = image_quality(data, model.inverse_transform(test))
    seen = psnr(data.train[:2000], model.inverse_transform(train[:2000]))
    prefixes = (model.inverse_transform(test[:, : j + 1]) for j in range(recipe.k))
    return {
        "scores": quality | {"training PSNR": f"{seen:.2f}"} | minutes,
        "classes": classification(data, train, test),
        "by prefix": [psnr(data.test, decoded) for decoded in prefixes],
        "conflicts": getattr(model, "gradient_conflicts_", {}),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("polca", __doc__)
    add = experiment.parser.add_argument
    add("--mnist", type=Path, help=images.FORMS)
    add("data", type=Path, nargs="*", help="further sets, such as Fashion-MNIST, in those forms")
    add("--no-synthetic", action="store_true", help="leave out the two simulated sets")
    experiment.offer_device()
    experiment.offer_validation()
    experiment.offer_papers_budget("20,000 steps of 64 images")
    options = experiment.parse(arguments)
    paths = {"MNIST": options.mnist} | {path.stem: path for path in options.data}
    sets = {name: images.load(path) for name, path in paths.items() if path}
    for name in () if options.no_synthetic else ("sinusoidal", "bent"):
        sets[name] = images.synthetic(name)
    if not sets:
        experiment.parser.error("there is no data set to run on")

    cases = {}
    for name, data in sets.items():
        data, recipe = data.for_validation() if options.validation else data, recipe_for(name)
        if options.quick:
            data, recipe = data.first(50), Recipe(3, 1, 64, {"network": MLP((16,))})
        elif options.papers_budget:
            recipe = recipe._replace(steps=20_000, batch_size=64)
        for model in MODELS:
            if model != SUPERVISED or data.train_classes is not None:
                cases[name, model] = model, recipe, data, options.device
    results = dict(zip(cases, experiment.run(run, cases.values()), strict=True))

    def rows(cells: Any) -> list[dict[str, Any]]:
        found = {key: cells(result) for key, result in results.items()}
        return [{"data": d, "model": m, **row} for (d, m), row in found.items() if row]

    experiment.table("Reconstruction", rows(lambda result: result["scores"]))
    experiment.table("Linear classifiers of the latents", rows(lambda result: result["classes"]))
    experiment.table("By prefix", rows(lambda r: {"PSNR": figures(r["by prefix"], ".1f")}))
    shares = rows(lambda r: {pair: f"{share:.0%}" for pair, share in r["conflicts"].items()})
    experiment.table("Validations at which two gradients conflict", shares)

    figure = Figure((4 * len(sets), 3.6), layout="constrained")
    for name, ax in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        for place, model in enumerate(MODELS):
            if (name, model) in results:
                values = results[name, model]["by prefix"]
                ax.plot(range(1, len(values) + 1), values, f"C{place}.-", label=model)
        ax.set(title=name, xlabel="latents used", ylabel="PSNR (dB)")
        ax.legend()
    experiment.finish(figure)


if __name__ == "__main__":
    main()
