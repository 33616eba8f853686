import pickle

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpustat
from gpustat import ConvergenceWarning, DataWarning, InputError, datasets
from gpustat.mixed import Model, Pedigree
from tests.mixed.cases import (
    FIELD_DATA,
    TIT_VARIANCES,
    TITS,
    assert_close,
    assert_predictions,
    field_case,
    reference_model,
)
from tests.oracles import mixed as dense
from tests.support import expected


@pytest.mark.parametrize("name", FIELD_DATA)
def test_field_data(device, name):
    model, answers = field_case(name)
    fit = model.blup(answers["varcomp"], tol=1e-10)
    assert (fit.converged, fit.device) == (True, device)
    assert_close(fit.fixed["estimate"], list(answers["fixed"].values()))
    assert_allclose(fit.fixed["se"], list(answers["fixed_se"].values()), 1e-7)
    assert_predictions(fit.random.get, answers, "blup", 1e-8)


def test_mrode_animal(device):
    answers = expected("mixed/mrode_animal")["dense"]
    model = reference_model("mrode_animal", "wwg ~ 0 + sex + (1 | A(animal))")
    fit = model.blup({"A(animal)": 20, "residual": 40}, tol=1e-10)
    assert_close(fit.random["A(animal)"], answers["animal"])
    assert_close(fit.fixed["estimate"][["sex[M]", "sex[F]"]], answers["sex_M_F"])


def test_mrode_repeatability_with_its_confounded_effects(device):
    answers = expected("mixed/mrode_repeatability")["dense"]
    with pytest.warns(DataWarning, match=r"set to 0: C\(parity\)\[T.2\]"):
        model = reference_model(
            "mrode_repeatability", "fat ~ C(hys) + C(parity) + (1|A(animal)) + (1|animal)"
        )
    fit = model.blup({"A(animal)": 20, "animal": 12, "residual": 28}, tol=1e-10)
    assert_close(fit.random["A(animal)"], answers["animal"])
    assert_close(fit.random["animal"], answers["pe_4_to_8"])
    intercept, *seasons, parity = fit.fixed["estimate"]
    assert_close(
        intercept + np.r_[0, seasons], np.add(answers["hys"], np.repeat(answers["parity"], 2))
    )
    assert (parity, fit.aliased) == (0, ("C(parity)[T.2]",))


@pytest.mark.parametrize("seed", range(4))
def test_random_models_against_generalised_least_squares(device, seed):
    rng, animals, records = np.random.default_rng(seed), 30, 90
    ids, sires, dams = dense.random_pedigree(rng, animals)
    animal, pen, site = rng.integers([[animals], [5], [3]], size=(3, records))
    x, y, weights = (
        rng.normal(3, size=records),
        rng.normal(size=records),
        rng.uniform(0.5, 2, records),
    )
    data = {"id": animal + 1, "dam": dams[animal], "pen": pen, "site": site, "x": x, "y": y}
    formula = "y ~ C(site) * x + (1 | A(id, dam)) + (1 + x | pen) + (0 + x | site) + (1 | id)"
    model = Model(formula, data, relations={"A": Pedigree(ids, sires, dams)}, weights=weights)
    maternal, slopes = np.array([[1, -0.3], [-0.3, 0.5]]), np.array([[2, 0.1], [0.1, 0.02]])
    fit = model.blup(
        {"A(id,dam)": maternal, "pen": slopes, "site": 0.4, "id": seed, "residual": 2}, tol=1e-11
    )

    of_animal, of_pen, of_site = np.eye(animals)[animal], np.eye(5)[pen], np.eye(3)[site]
    of_dam, recorded = np.eye(animals + 1)[dams[animal], 1:], of_animal[:, of_animal.any(axis=0)]
    X = np.column_stack([np.ones(records), of_site[:, 1:], x, of_site[:, 1:] * x[:, None]])
    terms = [
        (np.hstack([of_animal, of_dam]), np.kron(maternal, dense.relationships(sires, dams))),
        (np.hstack([of_pen, of_pen * x[:, None]]), np.kron(slopes, np.eye(5))),
        (of_site * x[:, None], 0.4 * np.eye(3)),
        (recorded, seed * np.eye(recorded.shape[1])),
    ]
    fixed, errors, random = dense.blup(y, X, terms, np.diag(2 / weights))
    assert_close(fit.fixed["estimate"], fixed)
    assert_close(fit.fixed["se"], errors)
    for term, reference in zip(model.terms, random, strict=True):
        assert_allclose(fit.random[term].to_numpy().T.ravel(), reference, atol=1e-9)


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-9), (-1e12, 1e9)])
def test_the_origin_and_units_of_the_data_do_not_matter(device, tits, shift, scale):
    usual = tits().blup(TIT_VARIANCES, tol=1e-12, device="cpu")
    model = tits(
        tarsus=lambda d: shift + scale * d["tarsus"], hatchdate=lambda d: 2e9 + 1e3 * d["hatchdate"]
    )
    fit = model.blup({term: value * scale**2 for term, value in TIT_VARIANCES.items()})
    assert_allclose(fit.random["A(animal)"] / scale, usual.random["A(animal)"], atol=1e-6)
    slope = usual.fixed.loc["hatchdate", "estimate"] * scale / 1e3
    assert_allclose(fit.fixed.loc["hatchdate", "estimate"], slope, 1e-6)


def test_a_large_factor_with_contrasts_and_a_large_mean():
    herd = datasets.dairy(20_000)
    usual = Model(herd.formula, herd.data, relations={"A": herd.pedigree}).blup(
        herd.variances, tol=1e-12
    )
    shifted = herd.data.assign(y=herd.data["y"] + 1e6)
    model = Model(herd.formula.replace("0 + ", ""), shifted, relations={"A": herd.pedigree})
    assert_allclose(
        model.blup(herd.variances).random["A(id)"], usual.random["A(id)"], atol=1e-5 * 0.3**0.5
    )


def test_threads_and_two_factors_too_wide_to_factorise():
    rng = np.random.default_rng(0)
    a, b, group = rng.integers([[3200], [3100], [50]], size=(3, 250_000))
    y = 1e6 + rng.normal(size=3200)[a] + rng.normal(size=3100)[b] + rng.normal(size=len(a))
    model = Model("y ~ C(a) + C(b) + (1 | g) + (1 | a:g)", {"a": a, "b": b, "g": group, "y": y})
    with gpustat.config(threads=3):
        fit = model.blup({"g": 1, "a:g": 0, "residual": 1})
    estimates, effects = fit.fixed["estimate"].to_numpy(), fit.random["g"].to_numpy()[:, 0]
    error = (
        y
        - estimates[0]
        - np.r_[0, estimates[1:3200]][a]
        - np.r_[0, estimates[3200:]][b]
        - effects[group]
    )
    for gradient in (
        np.bincount(a, error),
        np.bincount(b, error),
        np.bincount(group, error) - effects,
    ):
        assert_allclose(gradient, 0, atol=1e-4)


def test_a_run_repeats_to_the_bit(device, tits):
    first, second = (tits().blup(TIT_VARIANCES).to_frame() for _ in range(2))
    assert first.equals(second)


def test_degenerate_models(device):
    data = {"y": [1.0, 3, 5, 11], "g": list("aabb"), "flat": 7.0}
    assert_allclose(
        Model("y ~ 0 + (1 | g)", data).blup({"g": 1, "residual": 2}).random["g"], [[1], [4]]
    )
    assert_allclose(Model("y ~ g", data).blup({"residual": 2}).fixed, [[2, 1], [6, 2**0.5]])
    fit = Model("flat ~ (1 | g)", data).blup({"g": 1, "residual": 1})
    assert fit.converged
    assert_allclose(fit.to_frame()["estimate"], [7, 0, 0], atol=1e-14)


def test_a_term_without_variance_drops_out(tits):
    fit = tits().blup(TIT_VARIANCES | {"A(animal)": 0})
    without = tits("tarsus ~ sex + hatchdate + (1 | fosternest)").blup(
        {"fosternest": 0.07, "residual": 0.35}
    )
    assert_array_equal(fit.random["A(animal)"], 0)
    assert_close(fit.fixed, without.fixed)


@pytest.mark.parametrize(
    ("formula", "terms", "fixed"),
    [
        ("y ~ (1|g) - 1 + x", {"g": 1}, ["x"]),
        ("y~(1 + x||g)", {"g": 1, "g.1": 1}, ["Intercept"]),
        ("y ~ (1 | g) + (0 + x | g) + I(x - 1)", {"g": 1, "g.1": 1}, ["Intercept", "I(x - 1)"]),
        ("log(y) ~ 0 + (1 | g/h)", {"g": 1, "g:h": 1}, []),
        ("y ~ (x + `a b`) + (x | `a b`)", {"`a b`": np.eye(2)}, ["Intercept", "x", "a b"]),
    ],
)
def test_formulas(formula, terms, fixed):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(1, 5, (50, 5)), columns=["y", "x", "g", "h", "a b"])
    fit = Model(formula, data).blup({**terms, "residual": 1})
    assert (list(fit.random), fit.fixed.index.tolist()) == (list(terms), fixed)


@pytest.mark.parametrize(
    "fixed",
    [
        "birth.wt + center",
        "bs(hatchdate, df=4) + np.exp(back)",
        "C(sex, contr.treatment('Male')) + I(1e3 * back)",
        "Q('birth.wt') + C(sex, Sum) + back.abs()",
    ],
)
def test_the_fixed_part_is_formulaics(fixed):
    data = datasets.bluetits()[0].assign(
        **{"birth.wt": lambda d: d["back"] ** 2, "center": lambda d: d["sex"]}
    )
    X, fit = (
        formulaic.model_matrix(fixed, data),
        Model(f"tarsus ~ {fixed}", data).blup({"residual": 1}),
    )
    assert fit.fixed.index.tolist() == X.columns.tolist()
    assert_close(fit.predict(data), X @ np.linalg.lstsq(X, data["tarsus"])[0])


def test_records_without_the_trait_are_dropped_and_animals_without_records_kept(tits):
    data, pedigree = datasets.bluetits()
    lacking = data["sex"] == "UNK"
    model = tits(tarsus=data["tarsus"].mask(lacking), sex=data["sex"].astype("category"))
    fit, reference = (
        m.blup(TIT_VARIANCES)
        for m in (model, Model(TITS, data[~lacking], relations={"A": pedigree}))
    )
    assert fit.to_frame().equals(reference.to_frame())
    assert fit.random["A(animal)"].index.tolist() == pedigree.ids.tolist()


def test_animals_outside_the_pedigree_are_counted_and_added():
    data, relations = (
        {"y": [1, 2, 4], "id": ["1", "2", "03"]},
        {"A": Pedigree([1, 2], [0, 1], [0, 0])},
    )
    with pytest.warns(DataWarning, match="1 record.* such as '03'"):
        fit = Model("y ~ (1 | A(id))", data, relations=relations).blup({"A(id)": 1, "residual": 1})
    A = dense.relationships([0, 1, 0], [0, 0, 0])
    reference = dense.blup(np.array(data["y"]), np.ones((3, 1)), [(np.eye(3), A)], np.eye(3))[2][0]
    assert_close(fit.random["A(id)"].loc[["1", "2", "03"]], reference)


@pytest.mark.parametrize("options", [{"max_iter": 3}, {"tol": 1e-30}])
def test_stopping_short_is_reported(device, tits, options):
    with pytest.warns(ConvergenceWarning, match="above tol"):
        fit = tits().blup(TIT_VARIANCES, **options)
    assert not fit.converged
    assert "NOT converged" in repr(fit)


def test_a_fit_can_be_pickled_before_its_errors_are_computed(device, tits):
    fit = tits().blup(TIT_VARIANCES)
    assert pickle.loads(pickle.dumps(fit)).fixed.equals(fit.fixed)
    assert fit.variances["A(animal)"].loc["Intercept", "Intercept"] == 0.44


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("tarsus", {}, "must read like"),
        ("tarsus ~ (1 | dam", {}, "brackets"),
        ("tarsus ~ sex + 1 | dam", {}, "in brackets"),
        ("tarsus ~ sex * (1 | dam)", {}, "in brackets"),
        ("tarsus ~ (1 | dam + sex)", {}, "the group must be"),
        ("tarsus ~ Sex", {}, "one column 'Sex'"),
        ("tarsus ~ (1 | nest)", {}, "one column 'nest'"),
        ("tarsus ~ (1 | B(animal))", {}, "relations="),
        ("tarsus ~ log(back)", {}, r"log\(back\) is not finite .* row 1"),
        ("tarsus ~ day", {"day": pd.Timestamp(0)}, "holds times"),
        ("tarsus ~ nonsense(back)", {}, "nonsense"),
        ("sex ~ back", {}, "must hold numbers"),
        ("tarsus ~ (back + I(2 * back) | dam)", {}, "depend on each other"),
        (TITS, {"sex": lambda d: d["sex"].mask(d.index == 5)}, "sex is missing .* row 5"),
        (
            TITS,
            {"fosternest": lambda d: d["fosternest"].mask(d.index == 7)},
            "fosternest is missing .* row 7",
        ),
        (TITS, {"tarsus": np.nan}, "no row"),
        (TITS, {"tarsus": np.inf}, "not finite"),
        (TITS, {"animal": lambda d: d["animal"].str.lower()}, "no id in animal is in the pedigree"),
    ],
)
def test_bad_models(tits, formula, columns, message):
    with pytest.raises(InputError, match=message):
        tits(formula, **columns)


@pytest.mark.parametrize(
    ("variances", "message"),
    [
        ({"animal": 1, "residual": 1}, r"keys \['A\(animal\)', 'fosternest', 'residual'\]"),
        (TIT_VARIANCES | {"fosternest": -1}, "not negative"),
        (TIT_VARIANCES | {"fosternest": np.nan}, "finite"),
        (TIT_VARIANCES | {"residual": 0}, "above 0"),
    ],
)
def test_bad_variances(tits, variances, message):
    with pytest.raises(InputError, match=message):
        tits().blup(variances)
