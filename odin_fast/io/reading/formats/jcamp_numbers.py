"""The numbers in a JCAMP-DX table, plain or compressed (McDonald and Wilks 1988).

In the compressed forms a letter stands for a number's sign and first digit, and says whether it is
a value (SQZ), the difference from the last value (DIF), or a count of the last item (DUP).
"""

import math
import re
from typing import NamedTuple

_DIGITS = [*"0123456789", *(f"-{digit}" for digit in "123456789")]
_SQZ = dict(zip("@ABCDEFGHIabcdefghi", _DIGITS, strict=True))
_DIF = dict(zip("%JKLMNOPQRjklmnopqr", _DIGITS, strict=True))
_DUP = dict(zip("STUVWXYZs", "123456789", strict=True))
_DECIMAL = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)"
_PLAIN = re.compile(rf"{_DECIMAL}(?:[eE][-+]?\d++)?+|\?")
_PLAIN_LINE = re.compile(rf"(?:{_PLAIN.pattern})(?:(?:[\s,;]++|(?=[-+]))(?:{_PLAIN.pattern}))++")
# Among letters, an E is a digit unless a sign follows it.
_ITEM = re.compile(rf"{_DECIMAL}(?:[eE][-+]\d++)?+|\?|[S-Zs]\d*+|[@%A-Ra-r]\d*+\.?+\d*+")
_BETWEEN = " \t,;"


class Table(NamedTuple):
    values: list[float]
    marks: dict[int, str]  # the X that starts each line, by its place among the values


def plain_numbers(lines: list[str]) -> list[float]:
    return [_number(item) for line in lines for item in _items(_PLAIN, line)]


def decoded(lines: list[str], count: int) -> Table:
    """Of an `(X++(Y..Y))` table. It stops as soon as there are more than `count` values."""
    is_plain = all(_PLAIN_LINE.fullmatch(line.strip(_BETWEEN)) for line in lines)
    values: list[float] = []
    marks, step = {}, None  # `step` is the last item, if that was a difference
    for line in lines:
        x, *items = _items(_PLAIN if is_plain else _ITEM, line) or [""]
        if not _PLAIN.fullmatch(x) or (items and (items[0][0] in _DIF or items[0][0] in _DUP)):
            raise ValueError(f"the line {line[:40]!r} does not start with an X and a Y")
        if not items:
            continue
        # After a difference, the next line starts with the same value again, as a check.
        if step is not None and not math.isclose(values.pop(), _number(items[0]), abs_tol=1e-6):
            raise ValueError(f"its values fail their own check at {line[:40]!r}, so it is damaged")
        marks[len(values)] = x
        for item in items:
            if item[0] in _DUP:
                last, repeats = values[-1], int(_DUP[item[0]] + item[1:])
                room = count + 2 - len(values)
                values += (last + i * (step or 0) for i in range(1, min(repeats, room)))
            elif item[0] in _DIF:
                step = float(_DIF[item[0]] + item[1:])
                values.append(values[-1] + step)
            else:
                step = None
                values.append(_number(item))
        if len(values) > count:
            break
    return Table(values, marks)


def _items(pattern: re.Pattern[str], line: str) -> list[str]:
    if stray := pattern.sub("", line).strip(_BETWEEN):
        raise ValueError(f"{stray[:20]!r} in the line {line[:40]!r} is no number")
    return pattern.findall(line)


def _number(item: str) -> float:
    return math.nan if item == "?" else float(_SQZ.get(item[0], item[0]) + item[1:])
