"""What an HDF5 or MATLAB file declares comes before any guess."""

import h5py
import numpy as np
import pytest
import scipy.io

from odin_fast import read
from odin_fast.io.reading import entry
from tests.io.test_arrays import AXIS, CUBE, TIME, VALUES, save_hdf5

DECOY = np.arange(9.0)[::-1] ** 2


@pytest.fixture(params=[0, 2**20], ids=["on disk", "in memory"])
def file(request, tmp_path, monkeypatch):
    monkeypatch.setattr(entry, "SMALL", request.param)
    return h5py.File(tmp_path / "data.nc", "w")


def closed_and_read(file, **options):
    path = file.filename
    file.close()
    return read(path, **options)


def assert_clean(spectra, unit=None):
    np.testing.assert_array_equal(spectra.values, VALUES)
    np.testing.assert_array_equal(spectra.values[3:12], VALUES[3:12])
    np.testing.assert_allclose(spectra.axis, AXIS)
    assert spectra.axis_unit == unit


@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize("name", ["band", "ScaleC"])
def test_dimension_scales(place, name, file):
    file["data"], file["a_wavelength_shift"] = np.moveaxis(CUBE, 2, place)[None], DECOY
    file[name], file["x"] = AXIS, np.arange(5.0)
    for scale, dimension in (name, place + 1), ("x", 2 if place == 2 else 3):
        file[scale].make_scale()
        file[scale].attrs["units"] = "nanometers"
        file["data"].dims[dimension].attach_scale(file[scale])
    spectra = closed_and_read(file)
    assert_clean(spectra, "nm")
    assert spectra.image_shape == (4, 5)


def test_a_scale_of_times_is_a_label_and_a_bare_dimension_is_no_axis(file):
    file["data"], file["time"], file["wavelength"] = VALUES, TIME, np.zeros(9)
    file["time"].make_scale()
    file["wavelength"].make_scale("This is a netCDF dimension but not a netCDF variable.   9")
    for dimension, name in enumerate(["time", "wavelength"]):
        file["data"].dims[dimension].attach_scale(file[name])
    spectra = closed_and_read(file)
    assert (spectra.values.shape, spectra.axis, list(spectra.labels)) == ((20, 9), None, ["time"])


def test_a_nexus_signal_with_its_axes_behind_links(file):
    file["scan/detector/counts"], file["scan/detector/flat"] = VALUES.T, VALUES.T // 2
    file["scan/mono/value"], file["scan/plot/wavelength_error"] = AXIS, DECOY
    file["scan/mono/value"].attrs["units"] = "eV"
    file["scan/plot/i"] = h5py.SoftLink("/scan/detector/counts")
    file["scan/plot/mono"] = h5py.SoftLink("/scan/mono/value")
    file["scan/plot/loop"], file["scan/gone"] = h5py.SoftLink("/scan"), h5py.SoftLink("/nowhere")
    file["scan/plot"].attrs.update(signal="i", axes=["mono", "."])
    file["other/plot/i"] = VALUES
    file["other/plot"].attrs["signal"] = "i"
    file.attrs["default"], file["scan"].attrs["default"] = "scan", "plot"
    path = file.filename
    assert_clean(closed_and_read(file), "eV")
    assert_clean(read(path, key="scan/plot/i"), "eV")


def test_an_external_link_and_a_virtual_source_must_be_there(file, tmp_path):
    save_hdf5(tmp_path / "raw.h5", d=VALUES)
    file["entry/data/data"], file["entry/flat"] = h5py.ExternalLink("raw.h5", "d"), VALUES[:4]
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource("raw.h5", "d", VALUES.shape)
    file.create_virtual_dataset("joined", layout)
    file.close()
    for key in (None, "joined"):
        np.testing.assert_array_equal(read(tmp_path / "data.nc", key=key).values, VALUES)
    (tmp_path / "elsewhere").mkdir()
    moved = tmp_path / "elsewhere/data.nc"
    moved.write_bytes((tmp_path / "data.nc").read_bytes())
    for key in (None, "joined"):
        with pytest.raises(ValueError, match=r"d in raw\.h5, which is missing"):
            read(moved, key=key)


def test_fill_values_and_packing(file):
    stored = VALUES.astype(np.int32)
    stored[3, 2], stored[5, 0] = -1, -2
    file["r"] = stored
    file["r"].attrs.update(_FillValue=-1, missing_value=[-2], scale_factor=0.001, add_offset=300)
    with pytest.warns(UserWarning, match="left out 2 of 20"):
        spectra = closed_and_read(file, drop_bad_rows=True)
    np.testing.assert_allclose(spectra.values, np.delete(VALUES, [3, 5], 0) / 1000 + 300, 1e-15)


@pytest.mark.parametrize("is_uniform", [True, False])
def test_hyperspy(is_uniform, file):
    file["Experiments/a/data"], file["Experiments/a/learning_results/factors"] = CUBE, VALUES.T
    for index, name in enumerate(["y", "x", "_None_"]):
        axis = file.create_group(f"Experiments/a/axis-{index}")
        axis.attrs.update(name=name, navigate=index < 2, units="1/cm" if index == 2 else "nm")
        if is_uniform or index < 2:
            axis.attrs.update(offset=900.0, scale=-50.0)
        else:
            axis["axis"] = AXIS
    assert_clean(closed_and_read(file), "cm-1")


def test_an_array_of_structs_is_listed(tmp_path):
    runs = np.array([(VALUES // 2, -AXIS), (VALUES, AXIS)], [("data", object), ("wl", object)])
    scipy.io.savemat(tmp_path / "runs.mat", {"run": runs, "calibration": np.eye(3)})
    with pytest.raises(ValueError, match=r"key=: run/0/data .*run/1/data"):
        read(tmp_path / "runs.mat")
    assert_clean(read(tmp_path / "runs.mat", key="run/1/data"))


def test_an_option_is_refused_only_where_it_asks_for_another_reading(tmp_path):
    np.savez(tmp_path / "data.npz", x=VALUES, wavelength=AXIS, time=TIME)
    harmless = {"header": True, "decimal": ",", "encoding": "cp1252", "labels": ["time"]}
    assert_clean(read(tmp_path / "data.npz", layout="rows", **harmless))
    np.save(tmp_path / "data.npy", VALUES)
    for option in ({"header": True}, {"skip_rows": 1}, {"labels": [0]}):
        with pytest.raises(ValueError, match=f"{next(iter(option))}.* does not apply"):
            read(tmp_path / "data.npy", **option)


def test_header_settles_an_axis_on_the_edge(tmp_path):
    uneven = np.cumsum([400, 1, 5, 2, 1, 7, 1, 1, 3])
    np.save(tmp_path / "uneven.npy", np.c_[uneven, VALUES.T])
    np.testing.assert_array_equal(read(tmp_path / "uneven.npy", header=True).values, VALUES)
    np.save(tmp_path / "even.npy", np.r_[[AXIS], VALUES])
    assert len(read(tmp_path / "even.npy", header=False)) == 21


def test_unsigned_numbers_and_a_scale_that_only_counts(file):
    file["data"], file["band"], file["wavelength"] = VALUES.view(np.int16), np.arange(1, 10), AXIS
    file["data"].attrs["_Unsigned"] = "true"
    file["band"].make_scale()
    file["data"].dims[1].attach_scale(file["band"])
    assert_clean(closed_and_read(file))


def test_other_things_in_nm_are_no_axis(tmp_path):
    np.savez(tmp_path / "a.npz", data=CUBE, x_nm=np.arange(4), y_nm=np.arange(5), conc_ppm=TIME)
    np.testing.assert_array_equal(read(tmp_path / "a.npz").values, VALUES)


@pytest.mark.parametrize(
    ("first", "others"),
    [
        (AXIS, AXIS + VALUES % 300 * (np.arange(9) % 2)),
        (np.cumsum([400, 1, 5, 2, 1, 7, 1, 1, 3]), VALUES),
    ],
    ids=["like a baseline", "uneven"],
)
def test_an_edge_that_may_be_the_axis_must_be_settled(first, others, tmp_path):
    np.save(tmp_path / "a.npy", np.r_[[first], others])
    with pytest.raises(ValueError, match=r"header=True with layout='rows'.* header=False"):
        read(tmp_path / "a.npy")
    np.testing.assert_array_equal(read(tmp_path / "a.npy", header=True).axis, first)
    assert len(read(tmp_path / "a.npy", header=False)) == 21


@pytest.mark.parametrize("corner", [0, np.nan])
def test_a_matrix_with_an_axis_and_times_on_its_edges(corner, tmp_path):
    bordered = np.block([[corner, AXIS], [TIME[:, None], VALUES]])
    for layout, stored in ("rows", bordered), ("columns", bordered.T):
        np.save(tmp_path / "a.npy", stored)
        with pytest.raises(ValueError, match="header=True with layout='rows' or layout='columns'"):
            read(tmp_path / "a.npy")
        assert_clean(spectra := read(tmp_path / "a.npy", header=True, layout=layout))
        np.testing.assert_array_equal(spectra.labels["label"], TIME)


def test_a_list_of_bands_says_where_the_channels_are(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"Y": VALUES.T, "keptBands": AXIS, "nBand": 12})
    assert_clean(read(tmp_path / "a.mat"))


@pytest.mark.parametrize("stored", [VALUES.T, np.moveaxis(CUBE, 2, 0)], ids=["matrix", "cube"])
@pytest.mark.parametrize("is_scale", [True, False])
def test_an_unknown_name_on_the_first_dimension_leaves_the_layout_open(stored, is_scale, file):
    file["data"], file["nu"], file["gain"] = stored, AXIS, VALUES[0]
    if is_scale:
        file["nu"].make_scale()
        file["data"].dims[0].attach_scale(file["nu"])
    path = file.filename
    with pytest.raises(ValueError, match=r"nu runs one way.*layout='columns'.*layout='rows'"):
        closed_and_read(file)
    assert_clean(read(path, layout="columns"))


@pytest.mark.parametrize("dtype", ["u2", "f4"])
@pytest.mark.parametrize("chunks", [(2, 9), (2, 4), (1, 2, 9)])
def test_what_was_never_written_is_missing(dtype, chunks, file):
    stored = CUBE if len(chunks) == 3 else VALUES
    data = file.create_dataset("data", (3 * len(stored), *stored.shape[1:]), dtype, chunks=chunks)
    data[len(stored) : 2 * len(stored)], file["wavelength"] = stored, AXIS
    with pytest.warns(UserWarning, match="left out 40 of 60"):
        assert_clean(closed_and_read(file, drop_bad_rows=True))


@pytest.mark.parametrize("rows", [np.s_[5:25], np.s_[1::2], [0, 1, 2, *range(23, 40)]])
def test_what_no_source_is_mapped_to_is_missing(rows, file):
    file["raw"], layout = VALUES, h5py.VirtualLayout((40, 9), VALUES.dtype)
    layout[rows] = h5py.VirtualSource(file["raw"])
    file.create_virtual_dataset("entry/data/data", layout)
    expected = np.full((40, 9), np.nan)
    expected[rows] = VALUES
    values = closed_and_read(file).values
    np.testing.assert_array_equal(np.r_[values[:13], values[13:]], expected)


def test_a_data_set_that_was_only_created_is_all_missing(file):
    file.create_dataset("data", (20, 9), "f4")
    assert np.isnan(closed_and_read(file).values).all()


@pytest.mark.parametrize(("dtype", "fill"), [("f4", 9.969209968386869e36), ("i4", -2147483647)])
@pytest.mark.parametrize("is_marked", [True, False])
def test_netcdfs_default_fill_is_missing(dtype, fill, is_marked, file):
    stored, file["wavelength"] = np.r_[VALUES, np.full((1, 9), fill)], AXIS
    file.create_dataset("r", data=stored, dtype=dtype, fillvalue=None if is_marked else fill)
    file.attrs.update({"_NCProperties": "version=2"} if is_marked else {})
    with pytest.warns(UserWarning, match="left out 1 of 21"):
        assert_clean(closed_and_read(file, drop_bad_rows=True))


@pytest.mark.parametrize("prefix", ["counts_", ""])
def test_nexus_adds_its_offset_and_then_scales(prefix, file):
    group = file.create_group("entry/data")
    group.attrs.update(NX_class="NXdata", signal="counts", axes=[".", "e"])
    group["counts"], group["e"], group["e_scaling_factor"] = (
        4 * VALUES.astype(int) - 7,
        AXIS / 50,
        50,
    )
    group[f"{prefix}offset"], group[f"{prefix}scaling_factor"] = 7, [0.25]
    assert_clean(closed_and_read(file))
