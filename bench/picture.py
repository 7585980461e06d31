"""Draws the README's picture: python -m bench.picture docs/latents.png"""

import sys

from matplotlib.figure import Figure

from odin_fast import ODIN, analysis
from odin_fast.analysis import plots
from odin_fast.data import simulate_nv
from odin_fast.data.spectra import Spectra


def main(path: str) -> None:
    data = simulate_nv()
    spectra = Spectra(data.values, data.axis)
    model = ODIN(5, epochs=30, random_state=0).fit(spectra)
    known = {"laser": data.intensity, "temperature": data.temperature, "fibre": data.drift}
    figure = Figure((11, 2.7), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    plots.modes(analysis.modes(model, spectra), ax=left)
    left.set(title="Modes of simulated spectra", xlabel="wavelength (nm)")
    plots.correlations(analysis.association(model, spectra, known), ax=middle)
    middle.set(title="Correlation with their causes")
    plots.prefix_errors(analysis.prefix_errors(model), ax=right).set(title="Held-out error")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
