"""Row blocks and shuffled batches."""

import itertools

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from odin_fast import LinearODIN, read
from odin_fast.data import simulate_nv
from odin_fast.rows import batches
from odin_fast.rows import source as rows_module
from odin_fast.rows.group import Group
from odin_fast.rows.source import Rows
from odin_fast.rows.spectra import LazyArray
from odin_fast.training import feed
from tests.estimators.test_odin import quick


def numbered(count):
    return np.arange(count, dtype=np.float32)[:, None]


def numbers(rows):
    return [int(value) for block in rows.blocks() for value in block]


@given(st.integers(2, 300), st.data())
def test_a_split_is_the_same_however_the_rows_are_sharded(total, data):
    held_out, cut = data.draw(st.integers(1, total - 1)), data.draw(st.integers(0, total))
    is_held = np.random.default_rng(total).permutation(total) < held_out
    whole = [Rows.of(numbered(total)).where(chosen) for chosen in (~is_held, is_held)]
    assert sorted(numbers(whole[0]) + numbers(whole[1])) == list(range(total))
    assert numbers(whole[1]) == np.flatnonzero(is_held).tolist()
    shards = [
        [
            Rows(numbered(total)[a:b], ((0, b - a),), Group(), a, total).where(c)
            for c in (~is_held, is_held)
        ]
        for a, b in ((0, cut), (cut, total))
    ]
    for part, first, second in zip(whole, *shards, strict=True):
        assert numbers(first) + numbers(second) == numbers(part)
        assert (second.first, second.total) == (len(first), len(part))


def take(count, rows, **options):
    stream = batches.shuffled_batches(rows, lambda batch: batch[:, 0], seed=0, **options)
    return torch.stack(list(itertools.islice(stream, count)))


@pytest.mark.parametrize("buffer_rows", [7, 300, 10**6])
def test_each_epoch_has_every_row_once_and_any_step_can_be_resumed(buffer_rows, monkeypatch):
    monkeypatch.setattr(batches, "_BUFFER_BYTES", 4 * buffer_rows)
    rows = Rows.of(numbered(1000)).where(np.arange(1000) % 250 >= 25)
    seen = take(30, rows, batch_size=64)
    first, second = seen.flatten()[:1800].view(2, 900).tolist()
    assert sorted(first) == sorted(second) == numbers(rows)
    assert first != second
    for step in (1, 14, 15, 27):
        assert torch.equal(take(3, rows, batch_size=64, first_step=step), seen[step : step + 3])


def test_batches_of_time_ordered_data_span_the_whole_time(monkeypatch):
    monkeypatch.setattr(batches, "_BUFFER_BYTES", 4 * 5120)
    times = take(400, Rows.of(numbered(100_000)), batch_size=256) / 100_000
    assert (times.mean(1) - 0.5).abs().max() < 0.1
    assert times.std(1).min() > 0.24  # 0.29 if uniform


@pytest.mark.parametrize("name", ["counts.npy", "counts.h5"])
def test_files_give_what_memory_gives_without_being_read_whole(name, tmp_path, monkeypatch, curved):
    monkeypatch.setattr(rows_module, "BLOCK_BYTES", 200 * 36 * 4)
    monkeypatch.setattr("odin_fast.io.reading.entry.SMALL", 0)
    monkeypatch.setattr(feed, "_MOST_RESIDENT_VALUES", 0)
    counts = (100 * curved).astype(np.uint16)
    np.save(tmp_path / "counts.npy", counts)
    with h5py.File(tmp_path / "counts.h5", "w") as file:
        file.create_dataset("counts", data=counts, compression="gzip")
    stored, sizes = read(tmp_path / name).values, []
    watched = LazyArray(lambda a, b: sizes.append(b - a) or stored[a:b], stored.shape, stored.dtype)
    for make in (lambda: LinearODIN(3), lambda: quick(epochs=3)):
        wanted = make().fit_transform(counts)
        for source in (stored, watched):
            np.testing.assert_array_equal(make().fit_transform(source), wanted)
    assert max(sizes) <= 200


class OnlySliced:
    """Like zarr's arrays it has no length, and like netCDF's it gives masked arrays."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.sizes = array, array.shape, array.dtype, []

    def __getitem__(self, key):
        self.sizes.append(self.array[key].size)
        return np.ma.masked_equal(self.array[key], 0)


@pytest.mark.parametrize("shape", [(1500, 36), (50, 30, 36)])
def test_any_array_that_can_be_sliced_is_streamed(shape, monkeypatch, curved):
    monkeypatch.setattr(rows_module, "BLOCK_BYTES", 200 * 36 * 4)
    counts = (100 * curved).astype(np.uint16).reshape(shape)
    counts[0, 0] *= len(shape) == 2  # a hole in the cube
    source = OnlySliced(counts)
    wanted = LinearODIN(3).fit_transform(np.ma.masked_equal(counts, 0))
    np.testing.assert_allclose(LinearODIN(3).fit_transform(source), wanted, atol=0.01)
    assert max(source.sizes) <= 260 * 36


def test_the_simulator():
    data = simulate_nv(400, seed=1)
    assert data.values.shape == (400, 1340)
    assert (*data.axis[[0, -1]], *data.temperature[[0, -1]]) == (613, 800, 243, 343)
    np.testing.assert_array_equal(simulate_nv(400, seed=1).values, data.values)
    assert not np.array_equal(simulate_nv(400, seed=2).values, data.values)

    line = data.axis < 645
    cold, hot = (
        (data.values / data.intensity[:, None])[rows, line].mean(0)
        for rows in (np.s_[:20], np.s_[-20:])
    )
    assert 636 < data.axis[cold.argmax()] < data.axis[hot.argmax()] - 0.5 < 641
    assert np.sum(hot > 0.9 * hot.max()) > 1.5 * np.sum(cold > 0.9 * cold.max())
