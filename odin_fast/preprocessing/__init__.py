"""Steps that a model applies to every spectrum, and saves: `ODIN(preprocessing=[SNV()])`.

Ranges are in the units of the spectral axis, whether it rises or falls. Without an axis they count
channels from 0.
"""

from odin_fast.preprocessing.absorbance import Absorbance
from odin_fast.preprocessing.baseline import Baseline
from odin_fast.preprocessing.despike import Despike
from odin_fast.preprocessing.detrend import Detrend
from odin_fast.preprocessing.emsc import EMSC
from odin_fast.preprocessing.gaps import FillGaps
from odin_fast.preprocessing.normalise import Normalise
from odin_fast.preprocessing.ranges import Crop, Exclude
from odin_fast.preprocessing.resample import Resample
from odin_fast.preprocessing.savitzky_golay import SavitzkyGolay
from odin_fast.preprocessing.snv import SNV

__all__ = [
    "EMSC",
    "SNV",
    "Absorbance",
    "Baseline",
    "Crop",
    "Despike",
    "Detrend",
    "Exclude",
    "FillGaps",
    "Normalise",
    "Resample",
    "SavitzkyGolay",
]
