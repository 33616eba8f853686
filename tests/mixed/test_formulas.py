"""Formulas mean the same for any column names and types, in the fit and in predictions."""

import datetime
import decimal
import itertools
import keyword
import pickle

import formulaic
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from gpustat import InputError
from gpustat.mixed import Model
from gpustat.mixed._design.formula import columns_of
from gpustat.mixed._design.matrix import Design
from tests.oracles import mixed as dense


@pytest.fixture
def herds():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(60) // 10 + 1, "age": rng.integers(18, 120, 60)})
    x, y = rng.integers(8, 80, 60) / 8, rng.normal(20, 2, 60)
    return data.assign(x=x, y=y + x, sex=["F", "M"] * 30, old=data["age"] > 60)


def blup(formula, data, **options):
    model = Model(formula, data, **options)
    return model.blup(dict.fromkeys(model.components, 1), tol=1e-12, device="cpu")


def by_algebra(data, *covariates, y=None):
    """The fixed effects and fitted values of y ~ covariates + (1 | g), at variances of 1."""
    X = np.column_stack([np.ones(len(data)), *covariates]).astype(float)
    Z, y = pd.get_dummies(data["g"]).to_numpy(float), data["y"] if y is None else y
    fixed, _, (effects,) = dense.blup(y.to_numpy(), X, [(Z, np.eye(6))], np.eye(len(data)))
    return fixed, X @ fixed + Z @ effects


@pytest.mark.parametrize(
    ("term", "covariates"),
    [
        ("I(age**2)", lambda d: [d.age**2]),
        ("I(age^2/100)", lambda d: [d.age**2 / 100]),
        ("I(-x^2 + (2*x)^3)", lambda d: [8 * d.x**3 - d.x**2]),
        ("I(x^0.5^2) + {age^-1}", lambda d: [d.x**0.25, 1 / d.age]),
        ("log(age^2 + 1)", lambda d: [np.log(d.age**2 + 1)]),
        ("I(np.power(age, 10) / 1e20)", lambda d: [(d.age / 100) ** 10]),
        ("poly(age, 2, raw=True)", lambda d: [d.age, d.age**2]),
        ("age:g", lambda d: [d.age * d.g]),
        ("exp10(x / 10)", lambda d: [10 ** (d.x / 10)]),
        ("sqrt(x) + exp(old)", lambda d: [d.x**0.5, np.where(d.old, np.e, 1)]),
        ("I(old + (x > 5))", lambda d: [1 * d.old + 1 * (d.x > 5)]),
        ("I((~old & (x > 5)).astype(int))", lambda d: [~d.old & (d.x > 5)]),
        ("I(g % 2 & age > 50)", lambda d: [(d.g % 2 == 1) & (d.age > 50)]),
        ("I(g == 1 | old & x < 5)", lambda d: [(d.g == 1) | (d.old & (d.x < 5))]),
        ("I((age & 4) > 0)", lambda d: [d.age // 4 % 2]),
        ("I(x if 1 in [1] else age)", lambda d: [d.x]),
        ("(x + age)^2", lambda d: [d.x, d.age, d.x * d.age]),
    ],
)
def test_arithmetic_is_in_double_precision_with_powers_as_in_r(herds, term, covariates):
    fit = blup(f"y ~ {term} + (1 | g)", herds.astype({"age": "int8", "g": "int8", "x": "float32"}))
    assert_allclose(fit.fixed["estimate"], by_algebra(herds, *covariates(herds))[0], 1e-8)


@pytest.mark.parametrize(
    ("trait", "values"),
    [("y^2", lambda d: d.y**2), ("y - x", lambda d: d.y - d.x), ("{y / 10}", lambda d: d.y / 10)],
)
def test_a_trait_may_be_arithmetic(herds, trait, values):
    fit = blup(f"{trait} ~ (1 | g)", herds)
    assert_allclose(fit.predict(herds), by_algebra(herds, y=values(herds))[1])


def test_integers_name_levels_exactly(herds):
    fit = blup("y ~ C(g % 2) + C(tag)", herds.assign(tag=2**60 + (herds["g"] > 3)))
    assert fit.fixed.index.tolist() == ["Intercept", "C(g % 2)[T.1]", f"C(tag)[T.{2**60 + 1}]"]


BARE = ["yield", "class", "lambda", "in", "birth.wt", "milk.yield", "x.1", "log", "C", "np", "Sum"]
TICKED = ["`yield`", "`None`", "`a b`", "`1`", "`a:b`", "`x^2 (kg)`", "`it's | 5%`", "`µg`"]


@pytest.mark.parametrize("spelt", BARE + TICKED)
def test_any_column_name_works_anywhere(herds, spelt):
    name, x = spelt.strip("`"), herds["x"]
    formula = f"y ~ {spelt} + log({spelt}) + np.maximum(5, {spelt}) + (1 | g)"
    fit = blup(formula, herds.rename(columns={"x": name}))
    assert_allclose(fit.fixed["estimate"], by_algebra(herds, x, np.log(x), x.clip(5))[0], 1e-7)
    assert fit.fixed.index[1:3].tolist() == [name, f"log({spelt})"]
    assert columns_of(formula) == ({"g"}, {"y", name})
    for column, formula in [
        ("y", f"{spelt} ~ sex + (1 | g)"),
        ("g", f"y ~ sex + (1 || {spelt})"),
        ("sex", f"y ~ C({spelt}, Sum) + (1 | g)"),
    ]:
        data = herds.rename(columns={column: name})
        assert_allclose(blup(formula, data).predict(data), by_algebra(herds, data.index % 2)[1])


def test_every_keyword_is_a_column_inside_a_call():
    for name in set(keyword.kwlist) - {"True", "False", "None"}:
        assert columns_of(f"log({name}) ~ I({name}^2 - {name}.mean())") == (set(), {name})


def numbers_as(dtype):
    return lambda data: data.astype(dict.fromkeys(["x", "age", "g"], dtype))


ARROW_LEVELS = pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))
TYPES = {
    "objects": lambda d: d.astype(object),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "arrow levels": lambda d: d.astype({"sex": ARROW_LEVELS}),
    "decimals": lambda d: d.assign(x=d["x"].map(decimal.Decimal), y=d["y"].map(decimal.Decimal)),
    "categories": lambda d: d.assign(sex=(d["sex"] == "M").astype("category")),
    "dates": lambda d: d.assign(sex=[datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)] * 30),
    "half": numbers_as("float16"),
    "extended": numbers_as(np.longdouble),
    "sparse": numbers_as(pd.SparseDtype(float)),
    "big-endian": lambda d: {
        name: np.asarray(c).astype(np.asarray(c).dtype.newbyteorder(">")) for name, c in d.items()
    },
}


@pytest.mark.parametrize("convert", TYPES.values(), ids=TYPES)
def test_any_type_of_column_gives_the_same_fit(herds, convert):
    data = convert(herds.assign(y=herds["y"].mask(herds.index == 0)))
    fit, rest = blup("y ~ sex + x + old + I(age^2) + (1 | g)", data), herds[1:]
    fixed, fitted = by_algebra(rest, rest["sex"] == "M", rest["x"], rest["old"], rest["age"] ** 2)
    assert_allclose(fit.fixed["estimate"], fixed, 1e-8)
    assert_allclose(fit.predict(data)[1:], fitted)


def test_new_data_are_read_as_the_fits_were(herds):
    data = herds.assign(parity=pd.Categorical(herds["age"] % 3))
    fit = blup("y ~ x + parity + (1 | g)", data)
    assert_allclose(fit.predict(data.astype({"parity": int, "x": "category"})), fit.predict(data))
    with pytest.raises(InputError, match="x held numbers"):
        fit.predict(data.astype({"x": str}))


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I((x - np.median(x)) / np.std(x))",
        "I(x / max(x) + len(x))",
        "I(x - x[sex == 'F'].mean())",
        "C(x > x.quantile(0.3))",
        "C(np.digitize(x, np.quantile(x, [0.3, 0.6])))",
        "I(x - g.map(x.groupby(g).mean()))",
        "scale(log(x / x.sum()))",
        "bs(x - x.min(), df=4) + cr(age, df=3, constraints='center')",
        "poly(center(x), 2) + (0 + I(age - age.mean()) | g)",
        "np.maximum.reduce([x, age / 10])",
    ],
)
def test_a_transform_keeps_the_constants_of_the_fit(herds, term):
    fit = pickle.loads(pickle.dumps(blup(f"y ~ {term} + (1 | g)", herds)))
    whole = fit.predict(herds)
    for rows in herds.index[herds["x"] > 6], [1]:
        assert_allclose(fit.predict(herds.loc[rows]), whole[rows])


@pytest.mark.parametrize(
    "term", ["x.rank()", "x.cumsum()", "I(x - x.groupby(g).transform('mean'))"]
)
def test_a_transform_that_reads_other_rows_predicts_only_the_fits_data(herds, term):
    fit = blup(f"y ~ {term} + (1 | g)", herds)
    covariate = eval(term.removeprefix("I"), dict(herds))
    assert_allclose(fit.predict(herds), by_algebra(herds, covariate)[1])
    with pytest.raises(InputError, match="depends on the other rows"):
        fit.predict(herds[::2])


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ("x*age", ["Intercept", "x", "age", "x:age"]),
        ("0 + (x + age)^2 - age", ["x", "x:age"]),
        ("x/age - 1", ["x", "x:age"]),
        ("I(x - 1) + {age + 1} + np.log(x)", ["Intercept", "I(x - 1)", "age + 1", "np.log(x)"]),
    ],
)
def test_a_double_bar_gives_each_term_a_variance(herds, effects, expected):
    fit = blup(f"y ~ ({effects} || g)", herds)
    assert [frame.columns.item() for frame in fit.random.values()] == expected


def test_combined_levels_are_tuples(herds):
    a = herds["g"].map({1: "1:2", 2: '"1', 3: '1"', 4: "5", 5: "5", 6: "1"})
    b = herds["g"].map({1: "3", 2: '2":3', 3: "7", 4: "6", 5: "7", 6: "2:3"})
    data = herds.assign(a=a, b=b)
    fit = blup("y ~ (1 | a:b)", data)
    assert {'"1:2":3', '1:"2:3"', "5:6"} < set(fit.random["a:b"].index)
    assert_allclose(fit.predict(data), by_algebra(herds)[1])
    earlier = blup("y ~ (1 | a:b)", data[:50])
    assert_allclose(earlier.predict(data[50:]), earlier.fixed["estimate"].item())


def test_no_two_tuples_share_a_level():
    parts = ["", ":", '"', '""', '":"', ':"', "a", '"a"', "a:", 'a":"a', 1, "1:1", 1.5, (1, 1)]
    data = pd.DataFrame(itertools.product(parts, repeat=3), columns=[*"abc"])
    data["y"] = np.sin(np.arange(len(data)))
    fit = blup("y ~ 0 + (1 | a:b:c)", data[::2])
    assert_allclose(fit.predict(data[::-1])[::-1], data["y"] / 2 * (data.index % 2 == 0), atol=1e-9)


@pytest.mark.parametrize(("column", "word"), [("age", "."), ("x", "<1")])
def test_a_covariate_that_was_read_as_text_is_refused(herds, column, word):
    with pytest.raises(InputError, match="both numbers and text"):
        Model(f"y ~ {column}", herds.assign(**{column: [word, *herds[column][1:].astype(str)]}))


@pytest.mark.parametrize(
    "levels", [["1", "2", "3+"], ["0.5", "1.0", "control"], ["none", "1", "2"]]
)
def test_text_levels_may_look_like_numbers(herds, levels):
    assert Model("y ~ dose", herds.assign(dose=levels * 20)).n_equations == 3


@pytest.mark.parametrize("group", ["g", "sex:g"])
def test_predict_refuses_ids_that_are_spelt_otherwise(herds, group):
    padded = herds.assign(g=herds["g"].map("{:03}".format))
    for fitted, new in (padded, herds), (herds, padded):
        with pytest.raises(InputError, match="leading zeros"):
            blup(f"y ~ (1 | {group})", fitted).predict(new)


def test_a_level_is_the_same_in_single_precision(herds):
    single = herds.assign(g=np.float32(herds["g"] / 10))
    fit = blup("y ~ (1 | g)", single)
    for new in herds.assign(g=herds["g"] / 10), single.astype({"g": float}):
        assert_allclose(fit.predict(new), by_algebra(herds)[1])


def test_predict_refuses_dates_of_another_type(herds):
    days = herds.assign(g=pd.to_datetime(herds["g"], unit="D"))
    with pytest.raises(InputError, match="time zone"):
        blup("y ~ (1 | g)", days).predict(days.assign(g=days["g"].dt.tz_localize("UTC")))
    texts = herds.assign(g=herds["g"].map("2020-01-0{}".format))
    with pytest.raises(InputError, match="dates of another type"):
        blup("y ~ (1 | g)", texts.assign(g=pd.to_datetime(texts["g"]))).predict(texts)


@pytest.mark.parametrize("group", ["flag", "flag:g"])
@pytest.mark.parametrize(
    ("fitted", "new"), [(bool, int), (bool, float), (int, bool), ("boolean", "Int8"), (str, int)]
)
def test_true_and_false_are_the_levels_1_and_0(herds, group, fitted, new):
    flag = herds["y"] > herds["y"].median()
    fit = blup(f"y ~ (1 | {group})", data := herds.assign(flag=flag.astype(fitted)))
    expected = fit.predict(data)
    assert expected[flag].mean() > expected[~flag].mean()
    assert_allclose(fit.predict(herds.assign(flag=flag.astype(new))), expected)


def test_hashed_ids_are_a_factor(herds):
    X = formulaic.model_matrix("0 + hashed(age, levels=3)", herds)
    fit = blup("y ~ 0 + hashed(age, levels=3)", herds)
    assert_allclose(fit.fixed["estimate"], np.linalg.lstsq(X, herds["y"])[0])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ mixed", r"both numbers and text, such as '\.'"),
        ("y ~ C(g.map({1: 'a', 2: 'b'}))", "is missing in 40 record"),
        ("y ~ C(g, levels=[1, 2])", "levels that the model lacks"),
        ("y ~ I(age & g)", "join conditions"),
        ("y ~ I(age & 4 > 0)", "join conditions"),
        ("y ~ Intercept", "two effects would be called 'Intercept'"),
        ("y ~ I(x.mean())", "cannot evaluate"),
        ("y ~ I(x +)", "cannot read"),
        ("poly(y, 2) ~ x", "one number for each record"),
    ],
)
def test_unclear_formulas_are_refused(herds, formula, message):
    with pytest.raises(InputError, match=message):
        Model(formula, herds.assign(mixed=[".", *herds["x"][1:]], Intercept=herds["x"]))


@pytest.mark.parametrize(
    "formula",
    ["b * a * x", "x * a + C(i) * b", "C(flag) * np.exp(x)", "0 + x + x:a", "C(wide) * b"],
)
def test_treatment_contrasts_are_coded_as_by_formulaic(formula):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=300), "a": rng.choice(list("qpr"), 300)})
    data["b"] = pd.Categorical(rng.choice(list("uvw"), 300), list("wuv"))
    data = data.assign(i=data.index % 3, flag=data["x"] > 0, wide=data.index % 70)
    design = Design(formula, Model("x ~ 1", data)._equations.records.missing)
    theirs = formulaic.model_matrix(formula, data)
    assert_allclose(design.matrix(data).toarray(), theirs)
    assert design.labels == theirs.columns.tolist()
