import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import InputError, io
from gpustat.mixed import Pedigree
from tests.oracles.mixed import random_pedigree, relationships
from tests.support import case, expected


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_pedigrees_against_the_tabular_method(seed):
    rng = np.random.default_rng(seed)
    ids, sires, dams = random_pedigree(rng, 80)
    rows = rng.permutation(80)
    pedigree, A = (
        Pedigree(ids[rows], sires[rows], dams[rows]),
        relationships(sires, dams)[rows][:, rows],
    )
    assert pedigree.ids.tolist() == list(map(str, ids[rows]))
    assert_allclose(pedigree.inbreeding, A.diagonal() - 1, atol=1e-14)
    assert_allclose(pedigree.inverse() @ A, np.eye(80), atol=1e-11)


def test_holsteins_against_nadiv():
    peer = expected("mixed/milk_repeatability")["peers"]["nadiv"]
    pedigree = io.read_pedigree(case("mixed/milk_repeatability") / "pedigree.csv")
    assert_allclose(
        pedigree.inbreeding[list(map(str, peer["ids"]))], peer["inbreeding"], atol=1e-14
    )
    assert_allclose(pedigree.inverse().trace(), peer["ainv_trace"])
    assert_allclose(pedigree.inverse().sum(), peer["ainv_sum"])


def test_selfing_and_hendersons_rules():
    line = [1, 2, 3], [0, 1, 2], [0, 1, 2]
    assert Pedigree(*line).inbreeding.tolist() == [0, 0.5, 0.75]
    assert Pedigree(*line).inverse()[2, 2] == 4
    assert Pedigree(*line, use_inbreeding=False).inverse()[2, 2] == 2


def test_a_line_deeper_than_any_stack():
    ids = np.arange(200_000, 0, -1)
    assert not Pedigree(ids, ids - 1, 0 * ids).inbreeding.any()


def test_ids_are_text():
    pedigree = Pedigree(
        ["007", 7, 6489.0, " x "], [None, "NA", "7", 6489], [".", np.nan, "007", "6489.0"]
    )
    assert pedigree.ids.tolist() == ["007", "7", "6489", "x"]
    assert pedigree.inbreeding["x"] == 0.5


@pytest.mark.parametrize("dtype", [float, "Int64", "category", object, "string"])
def test_parents_without_rows_and_repeated_rows(dtype):
    columns = [3, 4, 3, 5], [1, 1, 1, 3], [2, None, 2, 4]
    pedigree = Pedigree(*(pd.Series(column, dtype="Int64").astype(dtype) for column in columns))
    assert pedigree.inbreeding.to_dict() == {"3": 0, "4": 0, "5": 0.125, "1": 0, "2": 0}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ((list("xabc"), list("abca"), [0] * 4), "a is its own ancestor: a -> b -> c -> a"),
        (([1], [0], [1]), "1 -> 1"),
        (([1, 2, 1], [0, 0, 2], [0, 0, 0]), "animal 1 has different parents in row 0 and row 2"),
        (([1, 0], [0, 0], [0, 0]), "row 1 of the pedigree has no id"),
        (([1, 2], [-9, -9], [0, 0]), "looks like a code for unknown"),
        (([1, 2], [0], [0, 0]), "one length"),
        (([], [], []), "one length"),
        (([840003123456789012], [8.4e17], [0]), "too long for floating point"),
    ],
)
def test_bad_pedigrees(columns, message):
    with pytest.raises(InputError, match=message):
        Pedigree(*columns)
