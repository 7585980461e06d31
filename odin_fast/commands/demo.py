"""`odin-fast demo`."""

from argparse import Namespace
from itertools import count
from pathlib import Path

import odin_fast
from odin_fast import analysis
from odin_fast.commands.printing import print_errors, print_verdicts
from odin_fast.data import simulate_nv
from odin_fast.io.files import check_writable
from odin_fast.rows.spectra import Spectra


def run(options: Namespace) -> int:
    output = options.output or _unused_path("odin-demo")
    check_writable(output)
    data = simulate_nv()
    spectra = Spectra(data.values, data.axis)
    print(f"Simulated NV-diamond photoluminescence: {spectra} nm")
    print("Fitting ODIN, which sees only the spectra.", flush=True)
    model = odin_fast.ODIN(5, random_state=0).fit(spectra)
    print_errors(model)
    print("\nThe simulator varied intensity, temperature and a fibre background.")
    print("The report is told of the first two, and has to find the third.", flush=True)
    known = {"intensity": data.intensity, "temperature": data.temperature}
    title = "Simulated NV-diamond spectra"
    print_verdicts(analysis.report(model, spectra, output, known, title=title), output)
    return 0


def _unused_path(stem: str) -> Path:
    names = (f"{stem}-{number}.html" if number > 1 else f"{stem}.html" for number in count(1))
    return next(path for path in map(Path, names) if not path.exists())
