"""Packed genotypes, their filters and their products."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpustat
from gpustat import InputError, datasets
from gpustat._backend.arrays import to_host
from gpustat._backend.device import use
from gpustat._backend.graphs import Graph
from gpustat.mixed import Genotypes, Pedigree
from gpustat.mixed._kernels.genotypes import cuda as kernels
from gpustat.mixed._kernels.genotypes.twins import KERNELS
from gpustat.mixed._kernels.packing import Calls
from tests.mixed.cases import assert_close
from tests.oracles import genomic, mixed


def packed(calls):
    return Genotypes(calls, [f"a{i}" for i in range(len(calls))])


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(
    ("animals", "markers", "vectors"),
    [(2, 1, 1), (33, 7, 2), (257, 290, 3), (2100, 33, 9), (31, 2100, 9)],
)
def test_products_are_those_of_the_dense_matrix(device, animals, markers, vectors, missing):
    rng = np.random.default_rng(animals)
    calls = genomic.random_calls(rng, animals, markers, missing)
    genotypes, Z = packed(calls), genomic.centred(calls)
    effects, values = rng.normal(size=(markers, vectors)), rng.normal(size=(animals, vectors))
    assert_allclose(genotypes.matvec(effects), Z @ effects, atol=1e-11)
    assert_allclose(genotypes.rmatvec(values), Z.T @ values, atol=1e-11)
    assert genotypes.matvec(effects[:, 0]).shape == (animals,)


def test_each_column_keeps_its_own_precision(device):
    rng = np.random.default_rng(7)
    calls, scales = genomic.random_calls(rng, 70, 40, 0.1), np.array([1e-300, 0, 1, 1e300])
    centred, Z = packed(calls), genomic.centred(calls)
    for product, matrix in (centred.matvec, Z), (centred.rmatvec, Z.T):
        values = rng.normal(size=(matrix.shape[1], 4))
        for group in [0], [1], [3], [0, 1, 2, 3]:
            error = product((values * scales)[:, group]) - (matrix @ values * scales)[:, group]
            assert (abs(error) <= 1e-12 * scales[group]).all()


@pytest.mark.parametrize("columns", [1, 2])
def test_a_column_that_is_not_finite_spoils_no_other(device, columns):
    values = np.ones((9, columns))
    values[3, 0] = np.nan
    with use(None) as chosen:
        sums = to_host(packed(np.eye(9))._on(chosen).transposed_times(values))
    assert np.isnan(sums[:, 0]).all()
    assert_allclose(sums[:, 1:], 0, atol=1e-14)


def test_the_largest_sums_of_digits_do_not_overflow(real_device):
    """Every call is -1, and the lower digits of every entry are as negative as they can be."""
    size = 2**18 + 2**17
    with use(None) as device:
        for value in float(2**62 - 0x80_8080_8080_8000), float(2**46 - 0x8000_8000):
            for shape, animals in ((1, size // 32), size), ((size, 8), 1):
                calls = Calls(device.put(np.full(shape, 2**64 - 1, np.uint64)), animals)
                products, out = KERNELS.on(device).prepare(calls, 1), device.xp.empty((1, 1))
                product = products.times if animals == 1 else products.transposed_times
                product(device.xp.full((size, 1), value), out)
                assert_allclose(to_host(out), -size * value, 1e-14)


@pytest.mark.parametrize("columns", [1, 9])
def test_a_graph_replays_the_products_and_every_card_gives_the_same_bits(cuda, columns):
    rng, results = np.random.default_rng(8), []
    calls, values = genomic.random_calls(rng, 150, 70, 0.1), rng.normal(size=(150, columns))
    with use(None) as device:
        given, sums, out = (cuda.zeros((rows, columns)) for rows in (150, 70, 150))
        for is_plain in False, True:
            products = packed(calls)._on(device).products(columns)
            products.uses_tensor_cores &= not is_plain
            graph = Graph(
                lambda p=products: (p.transposed_times(given, sums), p.times(sums, out, 0.5))
            )
            for factor in 1e6, 1:
                given[:] = device.put(factor * values)
                graph.replay()
            results.append(to_host(out))
    assert_array_equal(*results)
    assert_close(results[0], genomic.centred(calls) @ (genomic.centred(calls).T @ values) / 2)


@pytest.mark.parametrize(("animals", "markers", "columns"), [(5200, 3, 1), (9, 700, 2)])
def test_one_block_takes_many_turns_of_a_large_cards_ring(
    simulator, monkeypatch, animals, markers, columns
):
    monkeypatch.setattr(simulator.settings, "shared_limit", 99 * 1024)
    monkeypatch.setattr(kernels, "card", lambda *_: kernels.Card(True, 0, 99 * 1024))
    rng = np.random.default_rng(9)
    calls, values = genomic.random_calls(rng, animals, markers), rng.normal(size=(animals, columns))
    genotypes, Z = packed(calls), genomic.centred(calls)
    with gpustat.config(device="cuda"):
        assert_close(genotypes.matvec(genotypes.rmatvec(values)), Z @ (Z.T @ values))


def test_threads_change_no_bit():
    rng = np.random.default_rng(1)
    genotypes = packed(rng.integers(3, size=(4500, 2500), dtype=np.int8))
    values, products = rng.normal(size=(4500, 9)), []
    for threads in (1, 3):
        with gpustat.config(threads=threads):
            products.append(genotypes.matvec(genotypes.rmatvec(values)))
    assert_array_equal(*products)


def test_device_arrays_stay_there(cuda):
    calls = genomic.random_calls(np.random.default_rng(2), 9, 5)
    product = packed(calls).matvec(cuda.ones(5))
    assert isinstance(product, cuda.ndarray)
    assert_close(product.get(), genomic.centred(calls).sum(axis=1))


def test_g_is_vanradens(device):
    calls = genomic.random_calls(np.random.default_rng(3), 290, 20, 0.05)
    G = packed(calls).relationships()
    assert_close(G, genomic.vanraden(calls), 1e-13)
    assert_array_equal(G, G.T)
    assert G.index[-1] == G.columns[-1] == "a289"


def test_markers_that_do_not_vary_add_nothing():
    calls = genomic.random_calls(np.random.default_rng(4), 40, 20)
    idle = np.tile([0, 2, np.nan], (40, 1))
    genotypes = packed(np.hstack([calls, idle]))
    assert_close(genotypes.relationships(), genomic.vanraden(calls), 1e-13)
    assert not genotypes.rmatvec(np.arange(40) * 1e9)[20:].any()
    assert "3 monomorphic" in repr(genotypes)
    with pytest.raises(InputError, match="no marker varies"):
        packed(idle).relationships()


def test_calls_come_back_and_stay_packed():
    rng = np.random.default_rng(5)
    calls = genomic.random_calls(rng, 1024, 300, 0.1)
    genotypes = pickle.loads(pickle.dumps(packed(calls)))
    assert genotypes.nbytes == calls.size / 4
    assert_array_equal(genotypes.to_frame(), calls)
    assert_allclose(genotypes.markers["frequency"], np.nanmean(calls, axis=0) / 2)
    assert_allclose(genotypes.call_rate, 1 - np.isnan(calls).mean(axis=1))
    animals, markers = rng.permutation(1024)[:300], rng.random(300) < 0.9
    some = genotypes.select(genotypes.ids[animals], markers)
    assert_array_equal(some.to_frame(), calls[animals][:, markers])
    assert list(some.select(markers=some.markers.index[[4, 1]]).markers.index) == list(
        some.markers.index[[4, 1]]
    )


def test_filters_say_what_they_dropped():
    calls = pd.DataFrame(
        {
            "good": [0, 1, 2, 1, 0, np.nan],
            "rare": [0, 0, 0, 0, 1, np.nan],
            "fixed": [2, 2, 2, 2, 2, 0],
            "gappy": [0, np.nan, np.nan, 1, 2, np.nan],
        },
        list("abcdef"),
    )
    genotypes = Genotypes(calls)
    assert genotypes.filter().shape == (6, 4)
    filtered = genotypes.filter(maf=0.15, call_rate=0.8, animal_call_rate=0.75)
    assert filtered.dropped.to_numpy().tolist() == [
        ["animal", "f", "call rate under 0.75"],
        ["marker", "rare", "minor allele frequency under 0.15"],
        ["marker", "fixed", "monomorphic"],
        ["marker", "gappy", "call rate under 0.8"],
    ]
    assert_array_equal(filtered.to_frame(), calls.loc[:"e", ["good"]])
    assert "dropped 1 animal(s): call rate under 0.75" in repr(filtered)
    assert genotypes.select(list("abcde")).filter(maf=0.1).shape == (5, 3)  # The limit passes.


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Genotypes([[0, 1], [-1, 1]], ["a", "b"]), r"calls\[1, 0\] is -1"),
        (lambda: Genotypes([[0, 1.5]], ["a"]), "must be 0, 1, 2 or NaN"),
        (lambda: Genotypes([[0], [1], [2]], [7, 8, 7.0]), "'7' is genotyped twice, as .* 1 and 3"),
        (lambda: Genotypes([[0], [1]], ["a", None]), "number 2 has no id"),
        (lambda: Genotypes([[0], [1]]), "an id for each row"),
        (lambda: Genotypes([[0, 1]], ["a"], ["m"]), "2 markers, but 1 names"),
        (lambda: packed(np.eye(3)).select(["a1", "b"]), "'b', which the genotypes lack"),
        (lambda: packed(np.eye(3)).filter(maf=5), "maf must be a number from 0 to 0.5"),
        (lambda: packed(np.eye(3)).filter(maf=0.5), "leaves no marker"),
        (lambda: packed(np.eye(3)).matvec(np.ones(4)), "a row per marker"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_a_g_that_would_not_fit_is_refused():
    with gpustat.config(memory="1MB"), pytest.raises(InputError, match="G would take"):
        packed(np.eye(400)).relationships()


def test_dropped_genes_follow_the_pedigree():
    ids, sires, dams = mixed.random_pedigree(np.random.default_rng(6), 40)
    calls = (
        datasets.genotypes(Pedigree(ids, sires, dams), markers=3000, rng=1).to_frame().to_numpy()
    )
    for child, parent in zip(ids[sires > 0] - 1, sires[sires > 0] - 1, strict=True):
        assert (abs(calls[child] - calls[parent]) < 2).all()
    centring = np.eye(40) - 1 / 40
    expected = centring @ mixed.relationships(sires, dams) @ centring
    assert np.corrcoef(genomic.vanraden(calls).ravel(), expected.ravel())[0, 1] > 0.95
