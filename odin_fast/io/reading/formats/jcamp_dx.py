"""JCAMP-DX: text in blocks of `##LABEL=value` records, with a table of numbers in each."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading.clues import declared_unit
from odin_fast.io.reading.decoding import text_of
from odin_fast.io.reading.formats.jcamp_numbers import decoded, plain_numbers
from odin_fast.io.reading.formats.scans import Scan, stacked
from odin_fast.io.reading.numbers import with_either_mark
from odin_fast.io.reading.options import Options
from odin_fast.io.reading.room import require_channels, require_room
from odin_fast.rows.spectra import Spectra

Block = dict[str, str]
_TABLES = ("XYDATA", "XYPOINTS", "DATATABLE")
_COMPONENT = re.compile(r"\(\s*<?([^(\n]+?)>?\s*,\s*([-+\d.,eE]+?)\s*(?:,\s*(?!\d)[^\n]*?)?\)")


def read(path: Path, options: Options) -> Spectra:
    require_room("this text", path.stat().st_size, 2**28)
    text = re.sub(r"\$\$.*|[\0\x1a]", "", text_of(path, options.encoding))
    blocks = [_from_page(block) if "DATATABLE" in block else block for block in _blocks(text)]
    blocks = [block for block in blocks if "XYDATA" in block or "XYPOINTS" in block]
    if not blocks:
        raise ValueError("it has no XYDATA or XYPOINTS; export a table of peaks as CSV")
    counts = [_number(block, "NPOINTS", 0) for block in blocks]
    require_channels(max(counts))
    require_room("its spectra", 8 * sum(counts))
    return stacked([_scan(block, options.decimal) for block in blocks], options.key)


def _blocks(text: str) -> Iterator[Block]:
    """One for each table, with the records that apply to it."""
    block: Block = {}
    promised = ended = 0
    for record in re.split(r"^[ \t]*##", text, flags=re.MULTILINE)[1:]:
        label, _, value = record.partition("=")
        label = re.sub(r"[\s/_-]", "", label).upper()
        has_table = any(name in block for name in _TABLES)
        if label in ("TITLE", "END") or (has_table and label in block):
            yield block
            # The next page, or the next table, keeps what is not said again.
            block = {name: v for name, v in block.items() if name not in _TABLES}
            block = {} if label in ("TITLE", "END") else block
        block[label] = value.strip()
        promised = max(promised, int(_number(block, "BLOCKS", 0)))
        ended += label == "END"
    if ended < promised:
        raise ValueError(f"it declares {promised} blocks, but ends after {ended}")
    yield block


def _from_page(page: Block) -> Block:
    """A page of `NTUPLES` as a plain block. Its records list an entry for each variable."""
    form, _, table = page["DATATABLE"].partition("\n")
    used = re.match(r"\((\w+)\+\+\((\w+)\.\.|\((\w)(\w)\.\.", form.replace(" ", ""))
    if not used or "PEAK" in form.upper():
        return {}
    symbols = [symbol.strip() for symbol in page.get("SYMBOL", "").split(",")]
    x, y = filter(None, used.groups())

    def of(symbol: str, label: str) -> str:
        return dict(zip(symbols, page.get(label, "").split(","), strict=False)).get(symbol, "")

    return page | {
        "XYDATA" if used[1] else "XYPOINTS": f"{form}\n{table}",
        "NPOINTS": page.get("NPOINTS") or of(x, "VARDIM"),
        "FIRSTX": of(x, "FIRST"),
        "LASTX": of(x, "LAST"),
        "XFACTOR": of(x, "FACTOR"),
        "YFACTOR": of(y, "FACTOR"),
        "XUNITS": of(x, "UNITS"),
        "YUNITS": of(y, "VARNAME"),
    }


def _scan(block: Block, decimal: str | None) -> Scan:
    form, _, table = block.get("XYDATA", block.get("XYPOINTS", "")).partition("\n")
    has_commas = any("," in block.get(label, "") for label in ("FIRSTX", "LASTX", "FIRSTY"))
    if "." not in table and (decimal == "," or has_commas):
        table = re.sub(r"(\d+),(\d+)", r"\1.\2", table)
    lines, is_paired = [line for line in table.split("\n") if line.strip()], "++" not in form
    if is_paired:
        numbers = np.array(plain_numbers(lines))
        count = int(_number(block, "NPOINTS", len(numbers) // 2))
        found, values = len(numbers) / 2, numbers[1::2]
    else:
        listed, marks = decoded(lines, count := int(_number(block, "NPOINTS")))
        found, values = len(listed), np.array(listed)
    if found != count or not count:
        advice = ["; if its commas mark decimals, use ", Option("decimal", ",")]
        raise OptionError(
            f"it declares {count} points, but holds {'more' if found > count else f'{found:g}'}",
            *advice * (found > count and "," in table and "." not in table),
        )
    page = block.get("PAGE", "").rpartition("=")[2]
    return Scan(
        values * _number(block, "YFACTOR", 1),
        numbers[::2] * _number(block, "XFACTOR", 1) if is_paired else _axis(block, marks, count),
        declared_unit(block.get("XUNITS")),
        block.get("YUNITS", "").strip().lower(),
        {"title": block.get("TITLE", ""), "page": _number_or_text(page)} | _components(block),
    )


def _axis(block: Block, marks: dict[int, str], count: int) -> NDArray[np.float64]:
    """Evenly spaced, unless the lines' X start where the header does and then part from it."""
    first, last = _number(block, "FIRSTX"), _number(block, "LASTX")
    even, factor = np.linspace(first, last, count), _number(block, "XFACTOR", 1)
    places, listed = np.array([*marks]), factor * np.array(plain_numbers([*marks.values()]))
    # An X is rounded, and some programs give that of the next value instead of the check's.
    rounding = abs(factor) * 0.1 ** max(len(x.partition(".")[2]) for x in marks.values())
    is_near = np.abs(listed - even[places]) <= rounding + 1.5 * abs(last - first) / count
    if is_near.all() or not is_near[0]:
        return even
    if not (np.diff(listed) * (last - first) > 0).all():
        raise ValueError("the X of its lines are out of order, so it is damaged")
    known = {count - 1: last} | dict(zip(places, listed, strict=True))
    return np.interp(np.arange(count), *zip(*sorted(known.items()), strict=True))


def _components(block: Block) -> dict[str, str | float]:
    """Reference values, such as `(protein, 8.14, %)`."""
    found = _COMPONENT.findall(block.get("CONCENTRATIONS", ""))
    return {name: _number_or_text(value) for name, value in found}


def _number_or_text(text: str) -> str | float:
    number = with_either_mark(text)
    return text.strip() if number is None else number


def _number(block: Block, label: str, default: float | None = None) -> float:
    text = block.get(label, "").replace(" ", "")
    if not text and default is not None:
        return default
    try:
        if np.isfinite(number := float(text.replace(",", "."))):
            return number
    except ValueError:
        pass
    raise ValueError(f"its {label} must be a number, got {text[:20]!r}")
