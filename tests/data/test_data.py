"""Rows, their chunks, and the moments and bases taken from them."""

import threading

import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal

from frmpy import InputError
from frmpy.data import Basis, LocalChunks, LocalSource, Rows, moments_of, sample_by_keys
from frmpy.data.chunks import add, one_blas_thread


def example(n=200, shift=0.0):
    rng = np.random.default_rng(0)
    responses = np.where(rng.random((n, 2)) < 0.2, np.nan, rng.normal(size=(n, 2))) + shift
    design = np.c_[np.ones(n), rng.normal(size=(n, 2)) + shift]
    return Rows(responses, {"x": design}, rng.integers(1, 4, n).astype(float))


@pytest.mark.parametrize("size", [1, 7, 40, 1000])
def test_chunks_cover_the_rows_and_never_split_a_group(size):
    bounds = np.array([0, 1, 90, 95, 96, 200])
    rows = Rows(example().responses, {}, np.arange(1.0, 6), bounds=bounds)
    pieces = rows.split(size)
    assert_array_equal(np.vstack([piece.responses for piece in pieces]), rows.responses)
    assert_array_equal(np.hstack([np.diff(piece.bounds) for piece in pieces]), np.diff(bounds))
    assert_array_equal(
        rows.take(np.array([2, 0]), np.ones(2)).responses, rows.responses[np.r_[90:95, 0]]
    )


def test_identical_rows_collapse_into_weights():
    rows = Rows(np.tile([[0, 1], [0, np.nan], [1, 1]], (4, 1)), {}, np.arange(12.0))
    assert_array_equal(rows.collapsed().responses, rows.responses[:3])
    assert_array_equal(rows.collapsed().weights, [18, 22, 26])


def test_a_sample_counts_weights_as_copies():
    rows = Rows(np.arange(3.0)[:, None], {}, np.array([60.0, 1, 39]))
    sample = sample_by_keys(rows, np.array([np.arange(3), np.ones(3)]), 10)
    assert (sample.responses.tolist(), sample.weights.tolist()) == ([[0], [2]], [6, 4])


def test_sums_do_not_depend_on_threads():
    rng = np.random.default_rng(0)
    chunks = LocalChunks(list(rng.normal(size=100) * 10.0 ** rng.integers(-9, 9, 100)))
    assert chunks.total(lambda x: (x, 1)) == chunks.using(3).total(lambda x: (x, 1))
    assert list(chunks.using(3).map(float)) == chunks.items


def test_sums_go_into_tuples_and_dicts():
    assert add((1, {"a": (1, 2)}), (2, {"a": (3, 4), "b": 5})) == (3, {"a": (4, 6), "b": 5})


def test_passes_share_their_threads_and_one_thread_needs_none():
    chunks = LocalChunks(range(100))

    def threads_of(chunks):
        return {t for _ in range(5) for t in chunks.map(lambda _: threading.current_thread())}

    assert threads_of(chunks) == {threading.current_thread()}
    assert len(threads_of(chunks.using(2)) - {threading.current_thread()}) in (1, 2)


def test_a_threaded_sum_may_contain_another():
    chunks = LocalChunks(range(40), 2)
    assert chunks.total(lambda i: chunks.total(lambda j: i * j)) == sum(range(40)) ** 2


def test_the_last_of_overlapping_limits_gives_blas_its_threads_back():
    def threads():
        return {
            p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"
        }

    with threadpoolctl.threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert threads() <= {1}
        second.__exit__(None, None, None)
        assert threads() == before


@pytest.mark.parametrize("shift", [0, 1e8])
def test_moments_are_weighted_and_give_an_orthonormal_basis(shift):
    rows = example(shift=shift)
    moments = moments_of(LocalSource(rows).chunks(13))
    repeated = rows.responses.repeat(rows.weights.astype(int), axis=0) - shift
    assert_allclose(moments.mean - shift, np.nanmean(repeated, axis=0), atol=1e-6)
    assert_allclose(moments.sd, np.nanstd(repeated, axis=0))
    basis = Basis(moments, {"x": ["Intercept", "a", "b"]})
    columns = basis.project(rows)
    assert_allclose(columns * rows.weights @ columns.T / rows.weights.sum(), np.eye(3), atol=1e-6)
    assert_allclose(columns.T @ basis.loadings("x"), rows.designs["x"], atol=1e-9)


def test_only_the_collinear_columns_are_named():
    rows = example()
    design = np.c_[rows.designs["x"], 3 * rows.designs["x"][:, 2]]
    moments = moments_of(LocalChunks([Rows(rows.responses, {"x": design}, rows.weights)]))
    with pytest.raises(InputError, match="columns 'b', 'c' are collinear"):
        Basis(moments, {"x": ["Intercept", "a", "b", "c"]})


@pytest.mark.parametrize("n", [8_000, 200_000])
def test_an_intercept_is_the_constant_however_many_rows_there_are(n):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(n), rng.normal(size=n)])
    for weights in (np.ones(n), rng.uniform(0.5, 2, n)):
        moments = moments_of(LocalSource(Rows(design[:, 1:], {"x": design}, weights)).chunks())
        assert not moments.root[1:, 1].any()
        assert Basis(moments, {"x": ["Intercept", "x"]}).size == 2
