"""Rows of a data set of any size, served in blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from odin_fast.errors import Option, OptionError, StepName
from odin_fast.rows.group import Group
from odin_fast.rows.host import on_host
from odin_fast.rows.image import Image

BLOCK_BYTES = 16 * 2**20
# A block costs a pass over the weights as well as over its rows, which a few rows do not repay.
_WIDE, _FEW_ROWS = 8192, 128
_CLOSE = 32
CPU = torch.device("cpu")
Span = tuple[int, int]
_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class NonFiniteError(OptionError):
    """Every rank raises it together."""


def prefetched(load: Callable[[_Job], _Result], jobs: Iterable[_Job]) -> Iterator[_Result]:
    """`map`, with a thread working one job ahead."""
    with ThreadPoolExecutor(1) as pool:
        pending = None
        for job in jobs:
            ready, pending = pending, pool.submit(load, job)
            if ready is not None:
                yield ready.result()
        if pending is not None:
            yield pending.result()


def as_tensor(block: NDArray[Any]) -> Tensor:
    """A view where the layout allows one, so it must never be written to."""
    if not block.flags.aligned or any(s < 0 or s % block.itemsize for s in block.strides):
        block = block.copy()
    # torch has no read-only tensors and warns about such arrays, so it is not told.
    interface = {**block.__array_interface__, "data": (block.ctypes.data, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, of=block)))


def fits_on_gpu(nbytes: int, device: torch.device) -> bool:
    """Leaving as much again for the work on it. What torch keeps cached is free to us."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return nbytes < (torch.cuda.mem_get_info(device)[0] + cached) / 2


def spread_runs(total: int, count: int, runs: int) -> NDArray[np.int64]:
    """The numbers of `count` of `total` rows, in contiguous runs spread evenly through them."""
    runs = max(min(runs, count), 1)
    run = np.arange(runs)
    skipped, edges = (
        (total - count) * (2 * run + 1) // (2 * runs),
        count * np.arange(runs + 1) // runs,
    )
    return numbers_in(np.c_[skipped + edges[:-1], skipped + edges[1:]])


def evenly(total: int, most: int) -> NDArray[np.int64]:
    """The numbers of up to `most` of `total` rows: one from anywhere in each of so many stretches,
    as a regular stride could fall in step with the data."""
    count = min(most, total)
    edges = np.arange(count + 1) * total // max(count, 1)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def numbers_in(spans: ArrayLike) -> NDArray[np.int64]:
    starts, stops = np.array(spans, np.int64).reshape(-1, 2).T
    sizes = stops - starts
    return np.arange(sizes.sum()) + np.repeat(stops - sizes.cumsum(), sizes)


def named(numbers: NDArray[np.int64]) -> str:
    more = f" and {len(numbers) - 10:,} more" if len(numbers) > 10 else ""
    listed = ", ".join(map(str, numbers[:10])) + more
    return f"row{'s' * (len(numbers) > 1)} {listed} (counting from 0)"


def _packed(spans: list[Span], most_rows: int) -> list[list[Span]]:
    """Short spans share a block, at the price of a copy."""
    blocks: list[list[Span]] = []
    room = 0
    for start, stop in spans:
        if stop - start > min(room, _FEW_ROWS):
            blocks.append([])
            room = most_rows if stop - start <= _FEW_ROWS else 0
        blocks[-1].append((start, stop))
        room -= stop - start
    return blocks


def _clustered(spans: Sequence[Span], most_rows: int) -> list[list[Span]]:
    """Spans so close that reading the rows between them costs less than reading each alone."""
    clusters: list[list[Span]] = []
    for start, stop in spans:
        last = clusters[-1] if clusters else None
        if last and start - last[-1][1] <= _CLOSE and stop - last[0][0] <= most_rows:
            last.append((start, stop))
        else:
            clusters.append([(start, stop)])
    return clusters


@dataclass(frozen=True)
class Rows:
    """This rank's rows: spans of anything that has a shape and a dtype, and slices by row.

    The ranks' rows, end to end, make up the data set. `first` and `total` place ours within it.
    """

    source: Any
    spans: tuple[Span, ...]
    group: Group
    first: int
    total: int
    origin: int = 0  # the number of the source's row 0, for messages
    is_float32: bool = False  # as the user gave them
    image: Image | None = None  # of all the ranks' sources
    # What has made the source from the user's rows, if anything has.
    preprocessed: Any = None
    completed: Any = None
    conditioned: Any = None

    @staticmethod
    def of(source: Any, group: Group | None = None) -> "Rows":
        group = group or Group()
        shapes = group.gather(*source.shape)
        widths = [width for _, width in shapes]
        if len(set(widths)) > 1:
            raise ValueError(f"the ranks' data differ in their numbers of channels: {widths}")
        counts = [count for count, _ in shapes]
        first = sum(counts[: group.rank])
        is_float32 = str(source.dtype).endswith("float32")
        return Rows(source, ((0, len(source)),), group, first, sum(counts), first, is_float32)

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    @cached_property
    def numbers(self) -> NDArray[np.int64]:
        """Of our rows, in the source."""
        return numbers_in(self.spans)

    @property
    def width(self) -> int:
        return int(self.source.shape[1])

    @property
    def dtype(self) -> torch.dtype:
        """The narrowest of float32 and float64 that holds the values exactly."""
        if isinstance(self.source, Tensor):
            return torch.float64 if self.source.dtype == torch.float64 else torch.float32
        return torch.float32 if np.can_cast(self.source.dtype, np.float32) else torch.float64

    @property
    def device(self) -> torch.device:
        return self.source.device if isinstance(self.source, Tensor) else CPU

    def moved_to(self, device: torch.device) -> "Rows":
        """With the source copied to a GPU once, if it fits there, so that no pass has to."""
        shape = len(self.source), self.width
        if device.type == "cpu" or device == self.device:
            return self
        if not fits_on_gpu(shape[0] * shape[1] * self.dtype.itemsize, device):
            return self
        copy, done = torch.empty(shape, dtype=self.dtype, device=device), 0
        for block in Rows.of(self.source).blocks():
            copy[done : done + len(block)].copy_(block)
            done += len(block)
        return replace(self, source=copy)

    def where(self, chosen: NDArray[np.bool_]) -> "Rows":
        """Those of our rows that are chosen, by a flag for each row of all the ranks."""
        own = self.numbers[chosen[self.first : self.first + len(self)]]
        starts, lasts = own[np.diff(own, prepend=-2) > 1], own[np.diff(own, append=-2) != 1]
        return replace(
            self,
            spans=tuple(zip(starts.tolist(), (lasts + 1).tolist(), strict=True)),
            first=int(chosen[: self.first].sum()),
            total=int(chosen.sum()),
        )

    @property
    def largest_sample(self) -> int:
        return 2**22 // self.width + 64

    def spread(self, most: int) -> "Rows":
        """Up to `most` rows from all over the data set, and fewer if they are very wide."""
        return self.where(self.flags_of_spread(most))

    def flags_of_spread(self, most: int) -> NDArray[np.bool_]:
        chosen = np.zeros(self.total, bool)
        chosen[spread_runs(self.total, min(self.total, most, self.largest_sample), 64)] = True
        return chosen

    def gathered(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """A copy of our rows as one tensor."""
        parts = [part.to(device) for part in (self.read((0, 0)), *self._parts(self.spans))]
        return torch.cat(parts, out=parts[0].new_empty(len(self), self.width, dtype=dtype))

    def sample(self, most: int, device: torch.device = CPU) -> Tensor:
        """The rows of `spread`, in float64 and the same on every rank."""
        return self.group.concatenate(self.spread(most).gathered(device, torch.float64))

    def take(self, table: Tensor) -> Tensor:
        """Our rows of a table that has a row for each of the source's."""
        return table[self.numbers]

    def given(self, part: slice = slice(None)) -> Tensor | None:
        """(N, g): the given variables of these of our rows as coordinates, if there are any."""
        if self.conditioned is None:
            return None
        codes = self.conditioned.codes[self.numbers[part]]
        given: Tensor = self.conditioned.conditions.coordinates(codes)
        return given

    def sample_given(self, most: int) -> Tensor | None:
        """Of the rows of `sample`."""
        given = self.spread(most).given()
        return None if given is None else self.group.concatenate(given)

    def by_spectrum(self, values: Any) -> Any:
        """What was given for each row, or each pixel of an image, for each of the source's rows."""
        if self.image is None or values is None:
            return on_host(values)
        own = self.image.pixels[self.origin : self.origin + len(self.source)]
        return self.image._replace(pixels=own).by_spectrum(values)

    def pieces(self, rows: int) -> list[Span]:
        """Our spans, cut to at most `rows` each."""
        return [
            (first, min(first + rows, stop))
            for start, stop in self.spans
            for first in range(start, stop, rows)
        ]

    def read(self, span: Span) -> Tensor:
        """A view where the source allows one, so it must never be written to."""
        return self._as_tensor(self.source[span[0] : span[1]])

    def _as_tensor(self, block: Any) -> Tensor:
        if isinstance(block, Tensor):
            return block.to(self.dtype)
        return as_tensor(np.asarray(block, np.float32 if self.dtype == torch.float32 else float))

    def blocks(self, device: torch.device = CPU, *, large: bool = False) -> Iterator[Tensor]:
        """All our rows in order. Files are read ahead by a thread; memory maps, by the system.

        Rows that lie on this GPU come a whole span at a time, unless they have to be converted.
        `large` asks for fewer blocks of rows in memory, for work with a high cost a block.
        """
        nbytes = BLOCK_BYTES * (4 if self.width > _WIDE or (large and self._is_array) else 1)
        size = max(1, nbytes // (self.width * self.dtype.itemsize))
        if device.type != "cpu" and device == self.device:
            size = max(len(self), 1) if self.source.dtype == self.dtype else 16 * size
        # A copy that is no larger than this reuses the memory of the last, and takes no page fault.
        copied = max(BLOCK_BYTES // 4 // (self.width * self.dtype.itemsize), _FEW_ROWS)
        jobs = _packed(self.pieces(size), min(size, copied) if device.type == "cpu" else size)
        for parts in (map if self._is_array else prefetched)(self._parts, jobs):
            yield (torch.cat(parts) if parts[1:] else parts[0]).to(device)

    @property
    def _is_array(self) -> bool:
        return isinstance(self.source, np.ndarray | Tensor)

    def _parts(self, spans: Sequence[Span]) -> list[Tensor]:
        if self._is_array and len(spans) > 1:
            return [self._as_tensor(self.source[numbers_in(spans)])]
        parts = []
        for cluster in _clustered(spans, BLOCK_BYTES // (self.width * self.dtype.itemsize)):
            part = self.read((cluster[0][0], cluster[-1][1]))
            if cluster[1:]:  # in NumPy: in a reading thread, torch would start a second team
                wanted = numbers_in(cluster) - cluster[0][0]
                part = torch.from_numpy(part.numpy()[wanted]) if part.is_cpu else part[wanted]
            parts.append(part)
        return parts

    def small_blocks(
        self, device: torch.device = CPU, values: int | None = None
    ) -> Iterator[Tensor]:
        """Blocks to make copies of: by default they stay in a CPU's cache, or keep a GPU busy. The
        first is empty, so that a rank with no rows still gets results of the right shape."""
        values = values or (2**19 if device.type == "cpu" else 2**25)
        yield self.read((0, 0)).to(device)
        for block in self.blocks(device, large=values * self.dtype.itemsize > BLOCK_BYTES):
            yield from block.split(max(1, values // self.width))

    def require_unit_interval(self) -> None:
        outside = [((x < 0) | (x > 1)).any() for x in self.small_blocks(self.device)]
        if self.group.any(bool(torch.stack(outside).any())):
            raise ValueError("a decoder that ends in a sigmoid needs data from 0 to 1; rescale it")

    def refuse_non_finite(self) -> NonFiniteError:
        """The error to raise after a sum over these rows has come out NaN or infinite."""
        for span in self.pieces(1024):
            block = self.read(span)
            bad = (~block.isfinite()).nonzero()
            if len(bad):
                row, channel = bad[0].tolist()
                if self.completed is not None and (
                    fault := self.completed.observed.fault_in(span[0] + row)
                ):
                    return NonFiniteError(fault)
                found = self.preprocessed is not None and self.preprocessed.missing_in(
                    span[0] + row
                )
                channel, value, has_filler = found or (channel, float(block[row, channel]), False)
                filling = (
                    ["FillGaps left it, as too much is missing or an earlier step spread it"]
                    if has_filler
                    else ["to fill gaps, use ", Option("preprocessing", [StepName("FillGaps")])]
                )
                return NonFiniteError(
                    f"the data has {'NaN' if np.isnan(value) else 'infinity'} at row "
                    f"{self.origin + span[0] + row}, channel {channel} (counting from 0); to leave "
                    "out such rows, read the file with ",
                    Option("drop_bad_rows", True),
                    "; ",
                    *filling,
                )
        if self.group.size > 1:
            return NonFiniteError("another rank's data has NaN or infinity")
        return NonFiniteError(f"the data spans too wide a range: its squares overflow {self.dtype}")
