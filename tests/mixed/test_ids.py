"""Ids as users have them: in any dtype, misspelt, or standing for an unknown animal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import DataWarning, InputError, io, mixed
from gpustat.mixed._design.ids import refuse_near_misses


@pytest.mark.parametrize("dtype", [">i4", ">u2", ">f8", ">U2"])
def test_byte_order_changes_no_pedigree(dtype):
    columns = np.array([[1, 2, 3, 4], [0, 0, 1, 1], [0, 0, 2, 3]]).astype(dtype)
    assert mixed.Pedigree(*columns).inbreeding.to_dict() == {"1": 0, "2": 0, "3": 0, "4": 0.25}


@pytest.mark.parametrize(
    ("known", "given", "cause"),
    [
        (["007", "120"], [120, 7], "'7' in id differs from '007' only by leading zeros"),
        ([7, 120], ["007"], "'007' in id differs from '7' only by leading zeros"),
        (["NL007"], ["NL7"], "leading zeros"),
        (["Bull", "Cow"], ["Calf", "BULL"], "'BULL' in id differs from 'Bull' only by letter case"),
    ],
)
def test_near_misses_are_refused(known, given, cause):
    with pytest.raises(InputError, match=cause):
        refuse_near_misses(pd.Index(known), pd.Index(given), "id")
    refuse_near_misses(pd.Index([*map(str, known + given)]).unique(), pd.Index(given), "id")


@pytest.fixture
def read(tmp_path):
    def read(text, name="pedigree.csv", **options):
        (tmp_path / name).write_text(text)
        return io.read_pedigree(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("001,0,0\n002,0,0\n003,1,2\n", "leading zeros"),
        ("1,0,0\n2,0,0\n3,01,02\n", "leading zeros"),
        ("Bull,0,0\nc1,Bull,0\nc2,BULL,0\n", "letter case"),
        ("c1,Bull,0\nc2,BULL,0\n", "letter case"),
    ],
)
def test_a_misspelt_parent_is_refused(read, rows, cause):
    with pytest.raises(InputError, match=cause):
        read("id,sire,dam\n" + rows)


IDS = ["001", "002", "Cow", "120"]
CALLS = np.array([[0, 1, 2], [1, 1, 0], [2, 0, 1], [2, 2, 0]])


def relations():
    pedigree, genotypes = mixed.Pedigree(IDS, [0] * 4, [0] * 4), mixed.Genotypes(CALLS, IDS)
    both, matrix = mixed.SingleStep(pedigree, genotypes), mixed.Covariance(np.eye(4), IDS)
    return {"A": pedigree, "G": genotypes, "H": both, "K": matrix}


@pytest.mark.parametrize("name", "AGHK")
@pytest.mark.parametrize(("ids", "cause"), [([1, 120], "zeros"), (["COW", "120"], "letter case")])
def test_a_misspelt_record_is_refused(name, ids, cause):
    with pytest.raises(InputError, match=cause):
        mixed.Model(f"y ~ (1 | {name}(id))", {"id": ids, "y": [1, 2]}, relations=relations())


def test_misspelt_genotypes_are_refused():
    known, misspelt = relations(), mixed.Genotypes(CALLS, [1, 2, 3, 120])
    model = mixed.Model("y ~ (1 | A(id))", {"id": IDS, "y": [1, 2, 4, 3]}, relations=known)
    fit = model.blup({"A(id)": 1, "residual": 1})
    for use in fit.scan, lambda genotypes: mixed.SingleStep(known["A"], genotypes):
        with pytest.raises(InputError, match="leading zeros"):
            use(misspelt)
    with pytest.raises(InputError, match="leading zeros"):
        misspelt.has(IDS)


def with_code(code):
    return "id,sire,dam\n" + "".join(f"{i},{code},{code}\n" for i in (1, 2, 3)) + "4,1,2\n5,4,3\n"


@pytest.mark.parametrize(
    "code",
    ["Missing", "--", "??", "N.A.", "not known", "UNKNOWN_SIRE", "00", "0.00", "\N{EM DASH}"],
)
def test_usual_codes_for_an_unknown_parent(read, code):
    assert read(with_code(code)).inbreeding.to_dict() == dict.fromkeys("12345", 0)


@pytest.mark.parametrize(
    "code", ["9999", "99", "88888", "-1", "XXX", "fehlt", "NL000000000", "00-0000"]
)
def test_other_codes_must_be_named(read, code):
    with pytest.raises(InputError, match=f"unknown='{code}'"):
        read(with_code(code))
    assert read(with_code(code), unknown=code).inbreeding.to_dict() == dict.fromkeys("12345", 0)


def test_a_code_on_one_side_and_among_the_records():
    columns = [1, 2, 3], [0, 0, 1], [9999, 9999, 2]
    with pytest.raises(InputError, match="unknown='9999'"):
        mixed.Pedigree(*columns)
    formula, data = "y ~ (1 | A(id, dam))", {"id": [1, 2, 3], "dam": columns[2], "y": [1, 2, 4]}
    with pytest.raises(InputError, match="'9999' in dam"):
        mixed.Model(formula, data, relations={"A": mixed.Pedigree(*columns[:2], [0, 0, 2])})
    model = mixed.Model(formula, data, relations={"A": mixed.Pedigree(*columns, unknown=9999)})
    assert len(model.blup({"A(id, dam)": np.eye(2), "residual": 1}).random["A(id, dam)"]) == 3


@pytest.mark.parametrize(
    ("columns", "inbreeding"),
    [
        ((["a", "b"], ["F1", "F1"], ["F1", "F1"]), [0.5, 0.5, 0]),
        (([2, 3], [1, 1], [1, 1]), [0.5, 0.5, 0]),
        (([1000, 1001], [999, 999], [0, 1000]), [0, 0.25, 0]),
        (([1, 2], ["Cox", "Gala"], ["Gala", "Cox"]), [0, 0, 0, 0]),
        (([1, 2, 9999], [9999, 9999, 0], [9999, 9999, 0]), [0.5, 0.5, 0]),
    ],
)
def test_real_parents_are_not_taken_for_codes(columns, inbreeding):
    assert mixed.Pedigree(*columns).inbreeding.tolist() == inbreeding


def test_a_recorded_animal_outside_the_pedigree_is_a_founder():
    with pytest.warns(DataWarning, match="unrelated founders"):
        mixed.Model("y ~ (1 | A(id))", {"id": ["001", "3"], "y": [1, 2]}, relations=relations())


FAMILIES = "A 1 0 0 1 -9\nA 2 0 0 2 -9\nA 3 1 2 1 -9\nB 1 0 0 1 -9\nB 4 1 0 2 -9\n"


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("", "a.fam"),
        ("", "a.ped"),
        ("#FID IID PAT MAT SEX PHENO1\n", "a.psam"),
        ("famid id father mother sex y\n", "a.txt"),
    ],
)
def test_ids_within_families(read, header, name):
    with pytest.raises(InputError, match="'1' is in the families 'A' and 'B'"):
        read(header + FAMILIES, name)
    apart, merged = (read(header + FAMILIES, name, family_ids=choice) for choice in (True, False))
    assert apart.ids.tolist() == ["A_1", "A_2", "A_3", "B_1", "B_4"]
    assert_allclose(np.linalg.inv(apart.inverse().toarray())[4], [0, 0, 0, 0.5, 1], atol=1e-14)
    assert_allclose(np.linalg.inv(merged.inverse().toarray())[3], [0.5, 0, 0.25, 1], atol=1e-14)
    unique = read(header + FAMILIES.replace("B 1 0 0 1 -9\n", ""), name)
    assert_allclose(unique.inverse().toarray(), merged.inverse().toarray())


def test_codes_and_groups_belong_to_no_family(read):
    text, options = "FID,IID,PAT,MAT\nA,1,G,9999\nB,1,G,9999\n", {"family_ids": True, "groups": "G"}
    with pytest.raises(InputError, match="unknown='9999'"):
        read(text, **options)
    assert read(text, unknown=9999, **options).ids.tolist() == ["A_1", "B_1", "G"]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("1 0 0 7 1 5\n2 1 1 7 2 5\n", "1 2"),
        ("1 3 4 1 0 2 1 0 0 A1\n2 3 5 1 0 2 1 0 0 A2\n", "1 2 3 4 5"),  # RENUMF90's
        ("C1 S1 D1 2019 1 HOL\nC2 S2 D1 2019 2 HOL\n", "C1 C2 S1 S2 D1"),
        ("1 101 0 0 1 -9\n2 102 0 0 NA -9\n3 103 101 102 1 2.3\n", "101 102 103"),
        ("a a s d 1 -9 A C\nb b s d 2 -9 A A\n", "a b s d"),
        ("F a s d M -9\nF b s d F -9\n", "a b s d"),
    ],
)
def test_a_ped_file_starts_with_the_animal_or_with_the_family(read, text, ids):
    assert read(text, "a.ped").ids.tolist() == ids.split()


def test_family_ids_need_families(read):
    rows = "A,1,0,0\nB,1,0,0\n"
    assert read("Pedigree,id,sire,dam\n" + rows, family_ids=True).ids.tolist() == ["A_1", "B_1"]
    assert read("A_1,0,0\nB_1,0,0\n", family_ids=True).ids.tolist() == ["A_1", "B_1"]
    with pytest.raises(InputError, match="name that column FID"):
        read("clan,id,sire,dam\n" + rows, family_ids=True)


@pytest.mark.parametrize(
    ("code", "unknown"), [("xxx", "XXX"), ("0099", 99), (99, "099"), (0, None)]
)
def test_a_declared_code_holds_in_any_case_and_padding(code, unknown):
    assert len(mixed.Pedigree([1, 2], [code] * 2, [0, 0], unknown=unknown)) == 2


@pytest.mark.parametrize("groups", [["unknown_sire", "unknown_dam"], ["001", "002"]])
def test_a_declared_group_may_have_any_name(read, groups):
    pedigree = read("1,{0},{1}\n2,{0},{1}\n3,1,2\n".format(*groups), groups=groups)
    assert pedigree.ids.tolist() == ["1", "2", "3", *groups]
    assert pedigree.inverse().toarray()[3].tolist() == [-0.5, -0.5, 0, 0.5, 0.5]


@pytest.mark.parametrize("genetic", ["A(id, dam)", "A(id)"])
@pytest.mark.parametrize("code", [0, "unknown", np.nan, 9999])
def test_unknown_dams_share_no_environment(genetic, code):
    dams, y = [code] * 6 + [1, 1, 2, 2, 3, 3], np.sin(np.arange(12))
    data = pd.DataFrame({"id": range(1, 13), "dam": dams, "herd": [0, 1] * 6, "y": y})
    relations = {"A": mixed.Pedigree(data["id"], [0] * 12, dams, unknown=9999)}
    formula = f"y ~ 0 + (1 | {genetic}) + (1 | dam) + (1 | herd)"
    negligible = {genetic: 1e-9 * np.eye(1 + ("dam" in genetic)), "herd": 1e-9}
    model = mixed.Model(formula, data, relations=relations)
    fit = model.blup(negligible | {"dam": 1, "residual": 1}, tol=1e-12)
    shrunk = y[6:].reshape(3, 2).sum(axis=1) / 3
    assert fit.random["dam"].index.tolist() == ["1", "2", "3"]
    assert fit.random["herd"].index.tolist() == ["0", "1"]
    assert_allclose(fit.predict(data), [0] * 6 + [*shrunk.repeat(2)], atol=1e-6)


def test_the_columns_of_a_pedigree_are_matched_by_label():
    table = pd.DataFrame({"id": [*"abcd"], "sire": [*"00aa"], "dam": [*"00bc"]})
    backwards, by_id = table[::-1], table.set_index("id")[::-1]
    for columns in (
        (table["id"], backwards["sire"], backwards["dam"]),
        ([*"abcd"], table["sire"], backwards["dam"]),
        (table["id"], by_id["sire"], by_id["dam"]),
    ):
        assert mixed.Pedigree(*columns).inbreeding.to_dict() == {"a": 0, "b": 0, "c": 0, "d": 0.25}
    with pytest.raises(InputError, match="dams lacks 1 of the labels of ids"):
        mixed.Pedigree(table["id"], table["sire"], table["dam"].set_axis(range(1, 5)))


def test_genotypes_are_matched_by_label():
    frame = pd.DataFrame(CALLS, IDS, [*"xyz"])
    genotypes = mixed.Genotypes(frame.iloc[::-1, ::-1], IDS, pd.DataFrame(index=[*"xyz"]))
    assert (genotypes.to_frame() == CALLS).all(axis=None)
    assert (mixed.Genotypes(frame, [*"pqrs"], [*"uvw"]).to_frame() == CALLS).all(axis=None)
    rows = pd.DataFrame(CALLS)[::-1]
    assert (mixed.Genotypes(rows, pd.Series(IDS)).to_frame() == CALLS).all(axis=None)
    with pytest.raises(InputError, match="calls lacks 1 of the labels of ids"):
        mixed.Genotypes(frame, ["002", "001", "Cow", "Bull"])
    with pytest.raises(InputError, match="calls lacks 1 of the labels of ids"):
        mixed.Genotypes(frame.set_axis([53, 51, 54, 52]), [51, 52, 53, 59])
    filtered = mixed.Genotypes(frame.set_axis([0, 2, 3, 7]), [1, 2, 3, 4])
    assert (filtered.to_frame() == CALLS).all(axis=None)

    z = CALLS - CALLS.mean(axis=0)
    assert_allclose(genotypes.matvec(pd.Series({"z": 3, "x": 1, "y": 2})), z @ [1, 2, 3])
    assert_allclose(genotypes.rmatvec(frame["x"][::-1]), z.T @ CALLS[:, 0])
    assert genotypes.select(frame["x"][::-1] == 0).ids.tolist() == ["001"]
    with pytest.raises(InputError, match="effects lacks 1 of the labels"):
        genotypes.matvec(pd.Series({"w": 3, "x": 1, "y": 2}))


@pytest.mark.parametrize(
    ("rows", "columns", "ids"),
    [
        (None, [1, 2, 3], None),
        (None, [1, 2, 3], [3, 1, 2]),
        (range(1, 4), range(1, 4), [3, 1, 2]),
    ],
)
def test_a_matrix_is_matched_by_whichever_labels_it_has(rows, columns, ids):
    K = mixed.Covariance(pd.DataFrame(np.diag([1.0, 2, 3]), rows, columns), ids)
    model = mixed.Model(
        "y ~ 0 + (1 | K(id))", {"id": [1, 2, 3], "y": [2, 3, 4]}, relations={"K": K}
    )
    values = model.blup({"K(id)": 1, "residual": 1}).random["K(id)"]
    assert_allclose(values.loc[["1", "2", "3"], "Intercept"], [1, 2, 3])
