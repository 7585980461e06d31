"""A calibration's tensors in the model file. Every key is spelled out, as in `file`."""

from typing import Any, TypeVar, get_type_hints

from torch import Tensor

from odin_fast.io import archive
from odin_fast.model.blend import Blend, Neighbourhood
from odin_fast.model.calibration import Calibration, Classification, Record, Spread

# In the order of the fields. A part's key is the prefix of its own.
_KEYS: dict[type, tuple[str, ...]] = {
    Calibration: ("", "near.", "spread.", "span", "record.", "pls."),
    Classification: ("", "near.", "record.", "pls."),
    Blend: ("centre", "slopes", "offset", "axes", "knots", "metrics", "heights"),
    Neighbourhood: ("centre", "gains", "axes", "weights", "knots", "limit"),
    Spread: ("ends", "slopes", "sizes"),
    Record: ("rows", "fingerprints", "fates", "folds", "measured", "predicted", "by_pls", "doubt"),
}
_Whole = TypeVar("_Whole")


def tensors(whole: Any) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for key, part in zip(_KEYS[type(whole)], whole, strict=True):
        found |= (
            {key: part} if isinstance(part, Tensor) else archive.with_prefix(key, tensors(part))
        )
    return found


def parts(kind: type[_Whole], saved: dict[str, Tensor]) -> _Whole:
    fields = zip(_KEYS[kind], get_type_hints(kind).values(), strict=True)
    return kind(
        *(
            saved[key] if part is Tensor else parts(part, archive.under_prefix(key, saved))
            for key, part in fields
        )
    )
