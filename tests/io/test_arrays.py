"""NumPy, HDF5 and MATLAB files."""

import io
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import scipy.io

from odin_fast import read
from odin_fast.io.reading import entry
from odin_fast.rows.spectra import LazyArray

CUBE = np.random.default_rng(0).integers(0, 60_000, (4, 5, 9), dtype=np.uint16)
VALUES, AXIS, TIME = CUBE.reshape(20, 9), np.linspace(900, 500, 9), np.arange(20) / 4


def save_hdf5(path, **named):
    with h5py.File(path, "w") as file:
        for name, array in named.items():
            file[name] = array


def save_matlab_73(path, **named):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in named.items():
            file[name] = np.atleast_2d(array).T
            file[name].attrs["MATLAB_class"] = np.bytes_("double")


FORMATS = {
    "data.npz": np.savez_compressed,
    "data.h5": save_hdf5,
    "data.ptir": save_hdf5,
    "v5.mat": lambda path, **named: scipy.io.savemat(path, named),
    "struct.mat": lambda path, **named: scipy.io.savemat(path, {"run": named}),
    "v73.mat": save_matlab_73,
}
ARRANGEMENTS = {
    "rows": VALUES,
    "columns": VALUES.T,
    "cube": CUBE,
    "bands-first": np.moveaxis(CUBE, 2, 0),
}


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(entry, "SMALL", 200)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("stored", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_every_format_and_arrangement(name, stored, tmp_path):
    FORMATS[name](tmp_path / name, counts=stored, wavelength=AXIS, time=TIME)
    spectra = read(tmp_path / name)
    np.testing.assert_array_equal(spectra.values, VALUES)
    np.testing.assert_array_equal(spectra.values[3:12], VALUES[3:12])
    np.testing.assert_array_equal(spectra.axis, AXIS)
    np.testing.assert_array_equal(*spectra.labels.values(), TIME)
    assert isinstance(spectra.values, LazyArray) == h5py.is_hdf5(tmp_path / name)


@pytest.mark.parametrize("stored", [VALUES, CUBE, np.asfortranarray(CUBE), VALUES.astype(">u2")])
def test_npy_stays_on_disk(stored, tmp_path):
    np.save(tmp_path / "data.npy", stored)
    values = read(tmp_path / "data.npy").values
    assert isinstance(values, np.memmap | LazyArray)
    np.testing.assert_array_equal(values, VALUES)


@pytest.mark.parametrize("name", ["data.npz", "data.h5", "v5.mat", "v73.mat"])
def test_several_candidates_are_listed(name, tmp_path):
    FORMATS[name](tmp_path / name, signal=VALUES, dark=VALUES // 2, position=VALUES[:, :2])
    with pytest.raises(ValueError, match="choose one with key=") as caught:
        read(tmp_path / name)
    assert caught.match(r"signal \(20, 9\)")
    assert caught.match(r"dark \(20, 9\)")
    spectra = read(tmp_path / name, key="dark")
    np.testing.assert_array_equal(spectra.values, VALUES // 2)
    assert list(spectra.labels) == ["position 0", "position 1"]


def test_the_axis_comes_from_the_same_measurement(tmp_path):
    named = {
        "a/c/raw": VALUES,
        "a/axis_index": np.arange(9),
        "a/axis_values": AXIS,
        "b/raw": VALUES,
        "b/axis": -AXIS,
    }
    save_hdf5(tmp_path / "data.h5", **named, ids=np.array([b"x"] * 20))
    spectra = read(tmp_path / "data.h5", key="/a/c/raw")
    np.testing.assert_array_equal(spectra.axis, AXIS)
    assert spectra.labels["ids"][0] == "x"


def test_similar_names_do_not_mix_up_axes(tmp_path):
    grouped = {
        "scan1/x": VALUES,
        "scan1/wl": -AXIS,
        "scan10/x": VALUES,
        "scan10/wl": AXIS,
        "wl": -AXIS,
    }
    save_hdf5(tmp_path / "data.h5", **grouped)
    np.savez(tmp_path / "data.npz", x1=VALUES, x2=VALUES, wl1=-AXIS, wl2=AXIS)
    for name, key in (("data.h5", "scan10/x"), ("data.npz", "x2")):
        np.testing.assert_array_equal(read(tmp_path / name, key=key).axis, AXIS)


def test_shards_of_mixed_formats_and_dropped_rows_stay_lazy(tmp_path):
    values = VALUES.astype(float)
    values[[0, 7, 8], 2] = np.nan
    np.save(tmp_path / "part2.npy", values[:8])
    save_hdf5(tmp_path / "part10.h5", x=values[8:19])
    np.save(tmp_path / "part11.npy", values[19])
    with pytest.warns(UserWarning, match="left out 3 of 20"):
        spectra = read(tmp_path, drop_bad_rows=True)
    kept = np.delete(VALUES, [0, 7, 8], 0)
    assert isinstance(spectra.values, LazyArray)
    for key in (np.s_[:], np.s_[4:9, 2], np.s_[-1], np.s_[::5], np.s_[[9, 2]], np.s_[5:5]):
        np.testing.assert_array_equal(spectra.values[key], kept[key])
    np.testing.assert_array_equal(
        np.concatenate([spectra.shard(r, 3).values for r in range(3)]), kept
    )
    assert spectra.shard(2, 3).labels["file"][-1] == "part11.npy"
    np.save(tmp_path / "part12.npy", values[:, 1:])
    with pytest.raises(ValueError, match=r"part12\.npy has 8 channels"):
        read(tmp_path)


def test_sizes_that_cannot_be_true_are_refused_before_allocating(tmp_path):
    header, shape = io.BytesIO(), (10**9, 10**4)
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    (tmp_path / "huge.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as package:
        package.writestr("x.npy", header.getvalue())
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("x", shape, "f8", chunks=(10, 100))
    for suffix, cause in (
        ("npy", "bytes of that are missing"),
        ("npz", "bytes of that are missing"),
        ("h5", "more than the file holds"),
    ):
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / f"huge.{suffix}")


def test_too_many_channels_are_refused_before_any_is_read(tmp_path, monkeypatch):
    np.savez(tmp_path / "wide.npz", x=np.zeros((2, 2**20 + 1), np.uint8))
    monkeypatch.setattr(np, "load", None)
    with pytest.raises(ValueError, match=r"wide\.npz: it has 1,048,577 channels, and the limit"):
        read(tmp_path / "wide.npz")


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    ("true", "false", "cause"),
    [
        ((5, 8, 1, 3), (5, 8, 40_000, 50_000), "declares 2,000,000,000 items"),
        ((4, VALUES.nbytes), (4, 4 * 10**9), "damaged, or cut short"),
        ((4, VALUES.nbytes), (14, VALUES.nbytes), "damaged, or cut short"),
    ],
)
def test_sizes_inside_a_matlab_struct_are_checked(true, false, cause, is_compressed, tmp_path):
    scipy.io.savemat(file := io.BytesIO(), {"run": {"x": VALUES, "notes": np.ones(3, object)}})
    start, body = file.getvalue()[:128], file.getvalue()[128:]
    body = body.replace(np.uint32(true).tobytes(), np.uint32(false).tobytes())
    if is_compressed:
        body = np.uint32([15, len(packed := zlib.compress(body))]).tobytes() + packed
    (tmp_path / "a.mat").write_bytes(start + body)
    with pytest.raises(ValueError, match=rf"a\.mat: .*{cause}"):
        read(tmp_path / "a.mat")


def test_a_compressed_matlab_struct_counts_as_its_contents(tmp_path, monkeypatch):
    scipy.io.savemat(tmp_path / "a.mat", {"run": {"x": np.zeros((99, 99))}}, do_compression=True)
    assert read(tmp_path / "a.mat").values.shape == (99, 99)
    monkeypatch.setattr("odin_fast.io.reading.room.memory", lambda: 10**5)
    with pytest.raises(ValueError, match="its arrays would take"):
        read(tmp_path / "a.mat")


@pytest.mark.parametrize("name", ["data.npz", "data.h5", "v5.mat", "data.npy", "data.xlsx"])
@pytest.mark.parametrize("kept", [3, 150])
def test_a_damaged_file_is_named(name, kept, tmp_path):
    with (tmp_path / name).open("wb+") as file:
        np.save(file, VALUES) if name == "data.npy" else FORMATS.get(name, np.savez)(file, x=VALUES)
        file.truncate(kept)
    with pytest.raises(ValueError, match=name):
        read(tmp_path / name)


def test_pickles_and_vendor_files_are_refused(tmp_path):
    (tmp_path / "a.zarr").mkdir()
    (tmp_path / "a.zarr/zarr.json").write_text("{}")
    with pytest.raises(ValueError, match="Zarr store; open it with"):
        read(tmp_path / "a.zarr")
    np.save(tmp_path / "objects.npy", np.array([[{}, {}], [{}, {}]]))
    with pytest.raises(ValueError, match="pickled objects are never loaded"):
        read(tmp_path / "objects.npy")
    (tmp_path / "scan.SIF").write_bytes(b"\0K")
    with pytest.raises(ValueError, match=r"vendor format.*sif_parser"):
        read(tmp_path / "scan.SIF")


@pytest.mark.parametrize("stored", [np.r_[VALUES, [AXIS]], np.c_[VALUES.T, AXIS]])
def test_an_axis_on_the_last_edge_is_no_data(stored, tmp_path):
    np.save(tmp_path / "data.npy", stored)
    with pytest.raises(ValueError, match=r"its last .*header=False"):
        read(tmp_path / "data.npy")
    np.testing.assert_array_equal(read(tmp_path / "data.npy", header=False).values, stored)
