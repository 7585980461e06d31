"""`odin-fast demo`."""

from argparse import Namespace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from odin_fast import ODIN, LinearODIN, analysis
from odin_fast.commands.printing import print_verdicts
from odin_fast.data import simulate_nv
from odin_fast.io.files import check_writable
from odin_fast.rows.spectra import Spectra

_SPECTRA, _LATENTS = 1000, 3


def run(options: Namespace) -> int:
    output = options.output or _unused_path("odin-demo")
    check_writable(output)
    (spectra, known), (fresh, causes) = _simulated(seed=0), _simulated(seed=1)
    print(f"Simulated: {_SPECTRA:,} spectra of a diamond's glow, which three causes change.")
    print(f"ODIN and PCA each get {_LATENTS} latents, and see only the spectra.", flush=True)
    model = ODIN(_LATENTS, random_state=0).fit(spectra)
    pca = LinearODIN(_LATENTS).fit(spectra)

    print("\nOn a second simulated run, the latent that is most like each cause:")
    scores = {"z": model.transform(fresh), "PC": pca.transform(fresh)}
    print(f"{'':28}{'range':>12}{'ODIN':>16}{'PCA':>16}")
    for name, cause in causes.items():
        line = f"{name:28}{f'{cause.min():.0f} to {cause.max():.0f}':>12}"
        for prefix, z in scores.items():
            r = np.abs(np.corrcoef(cause, z.T)[0, 1:])
            line += f"{f'{prefix}{r.argmax() + 1}, r = {r.max():.2f}':>16}"
        print(line)
    ours, theirs = analysis.prefix_errors(model, fresh).loc[2, ["model", "pca"]] ** 0.5
    print(f"RMS error from two latents: ODIN {ours:.0f} counts, PCA {theirs:.0f} counts.")

    title = "Simulated NV-diamond spectra"
    verdicts = analysis.report(model, spectra, output, known, title=title, unit="counts")
    print_verdicts(verdicts, output)
    return 0


def _simulated(seed: int) -> tuple[Spectra, pd.DataFrame]:
    """With no ramp, as the background drifts and could not be told from a rising temperature."""
    data = simulate_nv(_SPECTRA, seed=seed, ramp=False)
    times = {"time (s)": 2.0 * np.arange(_SPECTRA)}
    causes = {
        "laser power (% of usual)": 100 * data.intensity,
        "temperature (K)": data.temperature,
        "background (% of usual)": 100 * data.drift,
    }
    return Spectra(data.values, data.axis, times, axis_unit="nm"), pd.DataFrame(causes)


def _unused_path(stem: str) -> Path:
    names = (f"{stem}-{number}.html" if number > 1 else f"{stem}.html" for number in count(1))
    return next(path for path in map(Path, names) if not path.exists())
