import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from odin_fast.fitting.split import Split
from odin_fast.rows import replicates
from odin_fast.rows.source import CPU, Rows
from odin_fast.rows.splitter import Splitter, splitter_of


def split(*given):
    found = Split.of(*given)
    return found.training, found.held_out


def splitter(x, groups=None, arrangement="series"):
    return splitter_of(Rows.of(x), groups, arrangement, CPU)


def replicated(samples, copies, n=40, noise=0.05):
    """Shuffled rows, and the sample that each is of."""
    random = np.random.default_rng(0)
    labels = random.permutation(np.arange(samples).repeat(copies))
    x = random.standard_normal((samples, n)) * np.geomspace(10, 1, n)
    return x[labels] + noise * random.standard_normal((len(labels), n)), labels


def count_pairs(*labels):
    return len(set(zip(*labels, strict=True)))


def test_a_series_is_held_out_in_twenty_even_runs():
    edges = np.flatnonzero(np.diff(Splitter.in_order(2000).held_out(200, 2000))) + 1
    assert edges.reshape(20, 2).tolist() == [[45 + i, 55 + i] for i in range(0, 2000, 100)]


@given(st.lists(st.integers(0, 30), min_size=4, max_size=200).filter(lambda g: len(set(g)) > 1))
def test_no_group_is_ever_cut(groups):
    groups, count = np.array(groups), len(groups)
    split = Splitter.in_order(count).grouped(groups)
    is_held = split.held_out(max(count // 10, 1), count - 1)
    assert 0 < is_held.sum() < count
    for labels in (is_held, split.folds(5), split.runs()):
        assert count_pairs(groups, labels) == len(set(groups))


def test_a_giant_group_stays_in_training():
    groups = np.r_[np.arange(200), np.full(600, -1), np.arange(200, 400)]
    is_held = Splitter.in_order(1000).grouped(groups).held_out(100, 998)
    assert is_held.sum() == 100
    assert not is_held[groups == -1].any()


def test_one_of_a_few_large_groups_is_held_out_and_sampled():
    rows, groups = Rows.of(np.zeros((150_000, 1))), np.arange(150_000) % 3
    training, held_out = split(rows, Splitter.in_order(150_000).grouped(groups), 0.1, 2)
    assert (training.total, held_out.total) == (100_000, 2**15)
    assert len({start % 3 for start, _ in held_out.spans}) == 1


@pytest.mark.parametrize(("samples", "copies"), [(30, 2), (100, 3), (20, 20), (2000, 3)])
@pytest.mark.parametrize("factor", [1.0, 1e-30])
def test_replicates_are_found_wherever_they_lie(samples, copies, factor):
    x, labels = replicated(samples, copies)
    places = splitter(((x + 1000) * factor).astype(np.float32)).places
    assert count_pairs(labels, places) == len(set(places))  # no two samples are joined
    assert len(set(places)) <= 1.02 * samples


def test_any_number_of_exact_copies_are_one_group():
    x = replicated(300, 1)[0]
    x[::3] = 0
    assert splitter(x).n_places == 201


def test_among_many_rows_a_probe_decides_whether_to_search(monkeypatch):
    monkeypatch.setattr(replicates, "_PROBED", 1000)
    x = replicated(2000, 1)[0]
    assert splitter(np.tile(x, (3, 1))).n_places == 2000
    assert not replicates.may_abound(Rows.of(replicated(6000, 1)[0]), CPU)


def test_different_rows_and_a_few_kinds_of_sample_are_no_replicates(indian_pines):
    assert not splitter(replicated(500, 1, n=500)[0]).has_groups
    with pytest.warns(UserWarning, match="under 10 tight clusters"):
        assert not splitter(replicated(4, 15)[0]).has_groups
    assert splitter(replicated(4, 15, noise=0)[0]).n_places == 4
    assert splitter(indian_pines).n_places > 0.999 * len(indian_pines)


def test_replicates_join_the_groups_that_they_are_in():
    x, groups = replicated(100, 1)[0], np.arange(100) // 2
    x[99] = x[0]
    places = splitter(x, groups).places
    assert (len(set(places[[0, 1, 98, 99]])), len(set(places))) == (1, 49)


def test_replicates_do_not_chain_all_the_groups_into_one():
    x, groups = replicated(120, 1)[0], np.arange(120) // 4
    x[::4] = 0  # a blank in each
    assert splitter(x, groups).n_places == 30


def test_unordered_rows_are_split_alike_in_any_order():
    x, order = replicated(100, 2)[0], np.random.default_rng(1).permutation(200)
    first, second = (splitter(rows, None, "unordered").places for rows in (x, x[order]))
    np.testing.assert_array_equal(first[order], second)


@pytest.mark.parametrize("shape", [(128, 128), (145, 145), np.array([50, 300])])
def test_an_image_is_held_out_in_compact_tiles(shape):
    x = np.random.default_rng(0).standard_normal((np.prod(shape), 30))
    is_held = splitter(x, None, shape).held_out(len(x) // 10, len(x)).reshape(shape)
    assert 15 <= ndimage.label(is_held)[1] <= 24
    # Most have no training pixel beside them, where a run of a line has two.
    assert ndimage.binary_erosion(is_held, border_value=1).sum() > 0.5 * is_held.sum()


@pytest.mark.parametrize(
    ("arrangement", "message"),
    [("time", "must be 'series'"), ((2.5, 4), "must be"), (10, "must be"), ((3, 4), "12 pixels")],
)
def test_a_wrong_arrangement_is_named(arrangement, message):
    with pytest.raises(ValueError, match=message):
        splitter(np.eye(10), None, arrangement)
