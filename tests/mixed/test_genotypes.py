"""Packed genotypes, their filters and their products."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpustat
from gpustat import InputError, datasets
from gpustat.mixed import Genotypes, Pedigree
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
