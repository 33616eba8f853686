"""What comes beside the data is matched by label, and no code for missing is fitted as a value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import DataWarning, InputError
from gpustat.mixed import HalfT, Model
from tests.oracles import mixed as dense

FORMULA, ONES = "y ~ x + (1 | g)", {"g": 1, "residual": 1}


@pytest.fixture
def cows():
    rng, g = np.random.default_rng(0), np.arange(120) // 10
    columns = {"y": rng.normal(50, 2, 120), "z": rng.normal(size=120), "x": rng.normal(40, 5, 120)}
    columns |= {"g": g, "fold": g % 3, "w": rng.uniform(0.1, 10, 120)}
    return pd.DataFrame(columns, [f"cow{number}" for number in range(120)])


def shuffled(data):
    return data.sample(frac=1, random_state=1)


def assert_fits(model, data, weights=None):
    X, Z = np.column_stack([data["x"] ** 0, data["x"]]), np.eye(12)[data["g"]]
    R = np.eye(len(data)) if weights is None else np.diag(1 / weights)
    expected = dense.blup(data["y"].to_numpy(), X, [(Z, np.eye(12))], R)[0]
    assert_allclose(model.blup(ONES, tol=1e-12).fixed["estimate"], expected, 1e-8)


def test_weights_are_matched_by_label(cows):
    rest, gappy = cows[1:], cows.assign(y=cows["y"][1:])
    for data in rest, gappy, {name: gappy[name] for name in gappy}:
        for weights in shuffled(cows)["w"], shuffled(rest)["w"], rest["w"].to_numpy():
            assert_fits(Model(FORMULA, data, weights=weights), rest, rest["w"])
    with pytest.raises(InputError, match="weights lacks 120 of the labels"):
        Model(FORMULA, cows, weights=cows["w"].reset_index(drop=True))


def test_data_without_labels_take_weights_by_position(cows):
    data = shuffled(cows.reset_index(drop=True))
    arrays = {name: data[name].to_numpy() for name in data}
    assert_fits(Model(FORMULA, arrays, weights=data["w"]), data, data["w"])


def test_a_dict_of_series_is_matched_by_label(cows):
    data = {"y": shuffled(cows)["y"], "x": cows["x"], "g": cows["g"][::-1]}
    assert_fits(Model(FORMULA, data, weights=cows["w"]), cows, cows["w"])
    with pytest.raises(InputError, match=r"data\['x'\], which has no labels"):
        Model(FORMULA, data | {"x": cows["x"].to_numpy()})
    with pytest.raises(InputError, match="weights, which has no labels"):
        Model(FORMULA, data, weights=cows["w"].to_numpy())


def test_other_responses_are_matched_by_label(cows):
    model = Model(FORMULA, cows.assign(y=cows["z"]))
    assert_fits(model.with_response(shuffled(cows)["y"]), cows)
    with pytest.raises(InputError, match="y lacks 120 of the labels"):
        model.with_response(cows["y"].reset_index(drop=True))
    both = Model("y + z ~ (1 | g)", cows)
    assert both.with_response(shuffled(cows)[["z", "y"]]).describe().equals(both.describe())
    with pytest.raises(InputError, match="must have the columns"):
        both.with_response(cows[["z", "x"]])


def test_folds_are_matched_by_label(cows):
    check = Model(FORMULA, cows).cross_validate(ONES, term="g", folds=shuffled(cows)["fold"])
    table = check.predictions[["fold", "id"]].astype(int)
    assert table["fold"].tolist() == (table["id"] % 3).tolist()


@pytest.mark.filterwarnings("ignore::gpustat.ConvergenceWarning")
def test_variances_and_priors_are_matched_by_label(cows):
    model, G = Model("y + z ~ (1 | g)", cows), np.array([[4, 1], [1, 2]])
    turned = pd.DataFrame(G[::-1, ::-1], ["z", "y"], ["z", "y"])
    for given in turned, turned[["y", "z"]], turned.reset_index(drop=True), pd.DataFrame(G):
        assert_allclose(model.blup({"g": given, "residual": np.eye(2)}).variances["g"], G)
    with pytest.raises(InputError, match=r"labelled \['Z', 'y'\], but the effects"):
        model.blup({"g": turned.rename({"z": "Z"}), "residual": np.eye(2)})
    first, second = (
        model.gibbs(4, 0, 1, {"g": HalfT(scale)}, rng=1).variances["g"]
        for scale in ([9, 0.01], pd.Series({"z": 0.01, "y": 9}))
    )
    assert first.equals(second)


def with_code(data, name, code, count=3):
    return data.assign(**{name: data[name].mask(np.arange(len(data)) < count, code)})


TRAITS = {
    "normal": lambda d: d["y"],
    "about 0": lambda d: d["z"],
    "binary": lambda d: 1.0 * (d["z"] > 0),
    "single precision": lambda d: d["y"].astype("float32"),
}


@pytest.mark.parametrize("code", [-999, -99.9, -9, 9999, 999.9, -9999999])
@pytest.mark.parametrize("trait", TRAITS.values(), ids=TRAITS)
def test_a_code_in_a_trait_is_refused_until_it_is_settled(cows, trait, code):
    data = with_code(cows.assign(y=trait), "y", code)
    with pytest.raises(InputError, match=f"y is {code} in 3 record.*missing={code}"):
        Model(FORMULA, data)
    assert_fits(Model(FORMULA, data, missing=code), data[3:])
    assert_fits(Model(FORMULA, data, missing=[]), data)


def test_a_code_is_found_by_its_sign_and_beside_another_code(cows):
    with pytest.raises(InputError, match="y is -999 in 1 record"):
        Model(FORMULA, with_code(cows.assign(y=np.exp(9 + cows["z"])), "y", -999, 1))
    with pytest.raises(InputError, match=r"missing=\[-999, -99\]"):
        Model(FORMULA, with_code(with_code(cows, "y", -99, 6), "y", -999), missing=-999)


def test_declaring_one_code_leaves_the_others_checked(cows):
    for name in "yxw":
        with pytest.raises(InputError, match="is 9999 in 3 record"):
            Model(FORMULA, with_code(cows, name, 9999), weights="w", missing=0)
    data = with_code(with_code(cows, "y", 9999, 6), "y", 0)
    assert_fits(Model(FORMULA, data, missing=[0, np.nan]), data[3:])
    with pytest.raises(InputError, match="y is -9 in 1 record"):
        Model(FORMULA, with_code(cows.assign(y=250 + 60 * cows["z"]), "y", -9, 1))


def test_predict_refuses_a_code_but_not_a_grid_that_passes_it(cows):
    fit = Model(FORMULA, cows).blup(ONES)
    with pytest.raises(InputError, match="x is 9999 in 1 record"):
        fit.predict({"x": [9999], "g": [1]})
    line = fit.predict({"x": range(-99, 1000), "g": 1})
    assert_allclose(np.diff(line), fit.fixed["estimate"]["x"])


def test_a_response_named_for_a_transformed_column_is_refused(cows):
    model = Model("log(y) ~ (1 | g)", cows)
    for y in cows["y"], cows[["y"]]:
        with pytest.raises(InputError, match=r"the trait is log\(y\)"):
            model.with_response(y)
    logged = model.with_response(np.log(cows["y"]).rename("log(y)"))
    assert_allclose(logged.describe(), model.describe())


def test_a_code_among_ordered_categories(cows):
    score = pd.Categorical([-999, *np.arange(119) % 3 + 1], ordered=True)
    with pytest.raises(InputError, match="y is -999"):
        Model(FORMULA, cows.assign(y=score), family="threshold")
    model = Model(FORMULA, cows.assign(y=score), family="threshold", missing=[-999, 0])
    assert (model.records, model.blup({"g": 1}).categories) == (119, (1, 2, 3))


@pytest.mark.parametrize("missing", [None, -999, 0])
def test_a_code_in_a_covariate_is_refused(cows, missing):
    coded = with_code(cows, "x", -999)
    for formula in FORMULA, "y ~ I(x^2)", "y ~ (x | g)":
        with pytest.raises(InputError, match="x is -999 in 3 record"):
            Model(formula, coded, missing=missing)
    model = Model(FORMULA, with_code(coded, "y", np.nan), missing=missing)
    assert_fits(model, cows[3:])
    with pytest.raises(InputError, match="x is -999 in 3 record"):
        model.blup(ONES).predict(coded)
    with pytest.raises(InputError, match="y is -999 in 3 record"):
        Model(FORMULA, cows, missing=missing).with_response(coded["x"])


@pytest.mark.parametrize(
    "values",
    [np.arange(120) % 2, np.arange(120) % 3 - 1, np.arange(120) % 100, np.arange(120) - 99],
)
def test_real_values_that_equal_a_code_are_fitted(cows, values):
    for data, missing in (cows.assign(y=values), None), (cows.assign(x=values), 0):
        assert_fits(Model(FORMULA, data, missing=missing), data)


def test_a_spike_in_the_tail_is_pointed_out(cows):
    with pytest.warns(DataWarning, match="y is 0 in 3 record"):
        Model(FORMULA, with_code(cows.assign(y=[0, 0, 0, 1, *(5 + cows["z"][4:])]), "y", 0))
