"""POLCA Net paper, Table 1: PCA, POLCA and ODIN on images, and on every prefix of their latents."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from skimage import metrics
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multioutput import MultiOutputClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from bench.experiments import images
from bench.experiments.common import Array, Experiment, figures
from odin_fast import ODIN, POLCA, LinearODIN
from odin_fast.nn import MLP

MODELS = "POLCA", "ODIN", "PCA"
LATENTS = {"MNIST": 11, "sinusoidal": 8, "bent": 46}  # and 8 for all others
CLASSIFIERS = {
    "perceptron": lambda: Perceptron(random_state=0),
    "ridge": RidgeClassifier,
    "logistic": lambda: LogisticRegression(max_iter=1000),
    "linear SVM": lambda: LinearSVC(random_state=0),
}
REAL_STEPS, SYNTHETIC_STEPS = 6000, 8000


def fitted(name: str, k: int, data: images.Images, steps: int) -> Any:
    if name == "PCA":
        return LinearODIN(k).fit(data.train)
    # The simulated images hover about mid-grey, where a sigmoid's uncentred inputs stall training.
    is_real = data.train_classes is not None
    batch_size = 128 if is_real else 64
    training = {
        "network": MLP((256, 128), sigmoid=is_real),
        "batch_size": batch_size,
        "epochs": max(1, round(steps * batch_size / len(data.train))),
        "learning_rate": 5e-3 if is_real else 3e-3,
        "validation_fraction": min(0.03, 300 / len(data.train)),
        "random_state": 0,
    }
    model = POLCA(k) if name == "POLCA" else ODIN(k, init="random", orth_weight=0.002)
    return model.set_params(**training).fit(data.train)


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
        f1 = f1_score(*pair, average="weighted", zero_division=0)
        scores[f"{name}: accuracy, F1"] = figures([accuracy_score(*pair), f1], ".2f")
    return scores


def run(name: str, k: int, data: images.Images, steps: int) -> dict[str, Any]:
    model = fitted(name, k, data, steps)
    train, test = model.transform(data.train), model.transform(data.test)
    quality = image_quality(data, model.inverse_transform(test))
    return {
        "scores": quality | classification(data, train, test),
        "by prefix": [psnr(data.test, model.inverse_transform(test[:, : j + 1])) for j in range(k)],
        "conflicts": getattr(model, "gradient_conflicts_", {}),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    experiment = Experiment("polca", __doc__)
    add = experiment.parser.add_argument
    add("--mnist", type=Path, help=images.FORMS)
    add("data", type=Path, nargs="*", help="further sets, such as Fashion-MNIST, in those forms")
    add("--no-synthetic", action="store_true", help="leave out the two simulated sets")
    options = experiment.parse(arguments)
    paths = {"MNIST": options.mnist} | {path.stem: path for path in options.data}
    sets = {name: images.load(path) for name, path in paths.items() if path}
    for name in () if options.no_synthetic else ("sinusoidal", "bent"):
        sets[name] = images.synthetic(name)
    if not sets:
        experiment.parser.error("there is no data set to run on")

    cases = {}
    for name, data in sets.items():
        steps = SYNTHETIC_STEPS if data.train_classes is None else REAL_STEPS
        size = (data.first(50), 1) if options.quick else (data, steps)
        k = min(LATENTS.get(name, 8), 3) if options.quick else LATENTS.get(name, 8)
        cases |= {(name, model): (model, k, *size) for model in MODELS}
    results = dict(zip(cases, experiment.run(run, cases.values()), strict=True))

    def rows(cells: Any) -> list[dict[str, Any]]:
        found = {key: cells(result) for key, result in results.items()}
        return [{"data": d, "model": m, **row} for (d, m), row in found.items() if row]

    experiment.table("Test images", rows(lambda result: result["scores"]))
    experiment.table("By prefix", rows(lambda r: {"test PSNR": figures(r["by prefix"], ".1f")}))
    shares = rows(lambda r: {pair: f"{share:.0%}" for pair, share in r["conflicts"].items()})
    experiment.table("Validations at which two gradients conflict", shares)

    figure = Figure((4 * len(sets), 3.6), layout="constrained")
    for name, ax in zip(sets, figure.subplots(1, len(sets), squeeze=False)[0], strict=True):
        for model in MODELS:
            values = results[name, model]["by prefix"]
            ax.plot(range(1, len(values) + 1), values, ".-", label=model)
        ax.set(title=name, xlabel="latents used", ylabel="test PSNR (dB)")
        ax.legend()
    experiment.finish(figure)


if __name__ == "__main__":
    main()
