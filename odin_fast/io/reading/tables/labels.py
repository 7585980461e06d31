"""Tells the columns that label the spectra from their channels."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from odin_fast.errors import Option, OptionError
from odin_fast.io.reading.clues import LABEL_NAME, is_a_map, is_counter
from odin_fast.io.reading.options import Options, cannot_apply
from odin_fast.io.reading.tables.grid import Table

_BROKEN_POSITION = re.compile(r"^([-+]?inf(inity)?|nan?|n/a|null|#.+)$|\d{3}", re.IGNORECASE)


def label_columns(table: Table, options: Options) -> NDArray[np.bool_]:
    body, names, has_position = table.body, table.names, np.isfinite(table.positions)
    given = [*table.labels, *filter(names.__contains__, options.variables)]
    if unknown := [
        c for c in given if c not in (names if isinstance(c, str) else range(len(names)))
    ]:
        raise cannot_apply(Option("labels", unknown), "there is no such column")
    chosen = [names.index(label) if isinstance(label, str) else label for label in given]
    is_label = ~has_position if has_position.any() else _without_an_axis(table)
    is_label[chosen] = True
    channels = np.flatnonzero(~is_label)
    if not len(channels):
        raise ValueError("it has labels, but no spectra")
    # These would be a channel with a broken heading, or a row that has slipped sideways.
    for column in np.setdiff1d(np.flatnonzero(is_label & body.is_number.any(0)), chosen).tolist():
        is_unnamed = not names[column] and (column > channels[0] or any(names[:column]))
        is_beside = has_position.any() and column in (channels[0] - 1, channels[-1] + 1)
        is_broken = (
            is_beside and not has_position[column] and _BROKEN_POSITION.search(names[column])
        )
        if channels[0] < column < channels[-1] or is_unnamed or is_broken:
            raise OptionError(
                f"{body.place(int(body.is_number[:, column].argmax()), column)} has a number, but "
                f"its heading {names[column]!r} is no position on the axis; correct the table, or "
                "use ",
                Option("labels", [column]),
                " if those numbers are not a channel",
            )
    return is_label


def labels_in(table: Table, is_label: NDArray[np.bool_]) -> dict[str, NDArray[Any]]:
    names = {column: table.names[column] for column in np.flatnonzero(is_label).tolist()}
    unnamed = [c for c, name in names.items() if not name and table.body.is_number[:, c].all()]
    if is_a_map(table.body.values[:, unnamed]):
        names |= dict(zip(unnamed, "xy", strict=True))
    labels = {}
    for column, heading in names.items():
        texts, name = table.body.column_text(column), heading or "label"
        if any(texts):
            labels[f"{name} {column}" if name in labels else name] = texts
    return labels


def _without_an_axis(table: Table) -> NDArray[np.bool_]:
    body, count, numeric = table.body, len(table.body.values), table.body.numeric_columns()
    is_label = np.array([bool(LABEL_NAME.fullmatch(name)) for name in table.names])
    for column in np.setdiff1d(range(len(is_label)), numeric):
        is_inside = len(numeric) and numeric[0] < column < numeric[-1]
        is_label[column] |= not is_inside or 2 * np.count_nonzero(body.ids[:, column]) > count
    if len(numeric) > 2 and count > 1:
        first, second = body.values[:, numeric[:2]].T
        is_label[numeric[0]] |= is_counter(first) and (count > 3 or (second % 1).all())
        # Two channels of low counts may fill a smaller grid by chance.
        is_label[numeric[:2]] |= count > 8 and is_a_map(body.values[:, numeric[:2]])
    return is_label
