"""What each latent is, and whether to believe it.

The latents are the k numbers that a model gives each spectrum, like PCA's scores. Every function
takes any fitted model, and data of any size in the forms that `transform` takes. Rows are taken to
be in the order of measurement, unless their times or an `arrangement` say otherwise. The results
are pandas tables, which name the latents z1, z2, ... `odin_fast.analysis.plots` draws them.
"""

from odin_fast.analysis.associating import association
from odin_fast.analysis.dark import dark_variables
from odin_fast.analysis.latent_verdicts import verdicts
from odin_fast.analysis.monitoring import contributions, cross_encode, outliers
from odin_fast.analysis.reconstructing import ablation, modes, prefix_errors, sweep
from odin_fast.analysis.refitting import stability
from odin_fast.analysis.reporting import report
from odin_fast.analysis.validating import predictions, validation

__all__ = [
    "ablation",
    "association",
    "contributions",
    "cross_encode",
    "dark_variables",
    "modes",
    "outliers",
    "predictions",
    "prefix_errors",
    "report",
    "stability",
    "sweep",
    "validation",
    "verdicts",
]
