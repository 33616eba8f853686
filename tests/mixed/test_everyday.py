"""Fitted values, residuals, predictions, and how a fit prints and plots."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import InputError
from gpustat.mixed import Model, Pedigree
from tests.mixed.cases import briefly, flock

pytestmark = pytest.mark.usefixtures("one_thread")
DATA, PARENTS = flock()
DATA = DATA.set_axis(DATA.index[::-1] + 500)
VARIANCES = {"A(id)": 0.5, "pen": [[0.3, 0.1], [0.1, 0.2]], "residual": 0.8}


@pytest.fixture(scope="module")
def fit():
    formula = "y ~ x + C(sex) + (1 | A(id)) + (x | pen)"
    return Model(formula, DATA, relations={"A": Pedigree(*PARENTS)}, weights="w").blup(VARIANCES)


def test_fitted_values_and_residuals_make_up_the_records(fit):
    assert fit.fitted.index.equals(DATA.index)
    assert_allclose(fit.fitted, fit.predict())
    assert_allclose(fit.fitted + fit.residuals, DATA["y"])
    assert_allclose(fit.residuals_of("marginal"), DATA["y"] - fit.predict(random=False))
    assert_allclose(fit.residuals_of("pearson"), fit.residuals * np.sqrt(DATA["w"] / 0.8))


def test_several_traits_and_other_responses():
    model, other = Model("y + z ~ x + (1 | day)", DATA), 3 * DATA[["y", "z"]] + 1e6
    fit = model.with_response(other).reml()
    assert_allclose(fit.fitted + fit.residuals, other)
    assert_allclose(fit.fitted, fit.predict(DATA).where(other.notna()))
    assert fit.bic - fit.aic == pytest.approx(10 * (np.log(other.count().sum()) - 2))
    assert fit.means("x", at={"x": [0, 1]}).index.names == ["trait", "x"]


def test_random_terms_can_be_left_out(fit):
    rows = DATA[:5]
    fixed = fit.predict(rows[["x", "sex"]], random=False)
    genetic = fit.predict(rows.drop(columns="pen"), random="A(id)")
    assert_allclose(genetic - fixed, fit.random["A(id)"].loc[rows["id"].astype(str), "Intercept"])
    assert_allclose(fit.predict(rows, random=["pen", "A(id)"]), fit.predict(rows))
    posterior = briefly(Model("y ~ x + (1 | pen)", DATA), 8, 2, 2)
    assert posterior.predict({"x": [0]}, random=False).item() == posterior.fixed.iloc[0, 0]


def test_a_new_level_adds_its_variance_to_the_error(fit):
    rows = {"x": [2.0], "sex": [1], "id": ["new"], "pen": [99]}
    fixed, new = (fit.predict(rows, random=random, se=True).iloc[0] for random in (False, True))
    assert fixed["se"] ** 2 == pytest.approx(fit.fixed_cov.dot([1, 2, 1]).dot([1, 2, 1]))
    assert new["se"] ** 2 == pytest.approx(fixed["se"] ** 2 + 0.5 + 0.3 + 4 * 0.1 + 4 * 0.2)
    assert new["high"] == pytest.approx(fixed["estimate"] + 1.959964 * new["se"])
    assert fit.predict(DATA[:0], se=True).shape == (0, 4)


def test_errors_of_predictions_with_slopes_are_those_of_the_dense_equations():
    fit = Model("y ~ x + (x | pen)", DATA).blup({"pen": VARIANCES["pen"], "residual": 0.8})
    X = np.column_stack([np.ones(100), DATA["x"]])
    W = np.hstack([X, (np.eye(4)[DATA["pen"]][:, :, None] * X[:, None]).reshape(100, 8)])
    C = W.T @ W / 0.8 + np.kron(np.diag([0, 1, 1, 1, 1]), np.linalg.inv(VARIANCES["pen"]))
    assert_allclose(fit.predict(se=True)["se"] ** 2, (W @ np.linalg.inv(C) @ W.T).diagonal())


def test_a_fit_prints_every_effect_with_its_error():
    fit = Model("y ~ C(id) + (x | day)", DATA).reml()
    table, summary = fit.variance_table(), fit.summary()
    assert_allclose(table["sd"].dropna() ** 2, table["estimate"].iloc[[0, 2, 3]])
    assert table["correlation"].dropna().item() == fit.correlations("day").iloc[1, 0]
    shown = *fit.fixed.to_numpy().ravel(), *table["sd"].dropna(), *table["correlation"].dropna()
    for text in repr(fit), repr(pickle.loads(pickle.dumps(summary))):
        assert all(f"{value:.6g}" in text for value in shown)
    assert f"BIC {fit.bic:.4f}" in repr(summary)
    pd.testing.assert_frame_equal(summary.to_frame(), fit.tests())
    assert_allclose(pickle.loads(pickle.dumps(fit)).tests(), fit.tests())


def test_a_factor_of_very_many_levels_prints_as_one_line():
    records = np.arange(900)
    data = {"y": np.cos(records), "x": np.sin(records), "herd": records // 3}
    text = repr(Model("y ~ C(herd) + x", data).blup({"residual": 1}))
    assert "C(herd): 299 effects from" in text
    assert [line.split()[0] for line in text.splitlines()[-3:-1]] == ["Intercept", "x"]


def test_diagnostic_plots(fit):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = fit.plot_diagnostics()
    assert [ax.get_title() for ax in figure.axes[3:]] == [
        "A(id): Intercept",
        "pen: Intercept",
        "pen: x",
    ]
    assert_allclose(figure.axes[2].lines[1].get_ydata(), np.sort(fit.residuals_of("pearson")))
    pyplot.close(figure)
    with pytest.raises(InputError, match="trait"):
        fit.plot_diagnostics("z")


def test_formulas_take_the_usual_functions_of_r():
    ours = Model("y ~ C(pen) + np.sin(2 * np.pi * x) + np.log1p(w)", DATA).reml()
    theirs = Model("y ~ factor(pen) + sin(2 * np.pi * x) + log1p(w)", DATA).reml()
    assert_allclose(theirs.fixed, ours.fixed)
    assert_allclose(theirs.means("factor(pen)"), ours.means("pen"))
    with pytest.raises(InputError, match=r"as np\.pi"):
        Model("y ~ sin(pi * x)", DATA)


def test_rows_that_the_model_dropped_are_predicted_as_nan():
    data = DATA.dropna(subset="y").astype({"pen": object})
    data.loc[data.index[2], "x"], data.loc[data.index[5], "pen"] = np.nan, None
    fit = Model("y ~ x + (1 | pen)", data, drop_incomplete=True).reml()
    assert_allclose(fit.predict(data), fit.fitted.reindex(data.index))
    assert np.flatnonzero(fit.predict(data, random=False, se=True)["se"].isna()).tolist() == [2]
    assert fit.predict(data.iloc[[2]]).isna().all()


def test_a_trait_is_not_predicted_in_records_that_lack_its_covariate():
    data = DATA.dropna(subset="y").copy()
    data.loc[data.index[:3], ["y", "x"]] = np.nan
    predictions = Model(["y ~ x", "w ~ 1"], data).blup({"residual": np.eye(2)}).predict()
    assert predictions.isna().sum().tolist() == [3, 0]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y + z ~ x + (1 | A(id)) + (x | day)", {}),
        ("y ~ x + (1 | id) + diag(0 + C(sex) | day)", {}),
        ("I(y > y.median()) ~ x + (1 | id) + (1 | day)", {"family": "binomial"}),
    ],
)
@pytest.mark.filterwarnings("ignore::gpustat.DataWarning")
def test_a_prediction_has_one_error_alone_or_among_many(formula, options):
    """Many rows take theirs from the selected inverse, unless they cross levels in a new way."""
    data, parents = flock()
    fit = Model(formula, data, relations={"A": Pedigree(*parents)}, **options).ml(max_iter=30)
    rows = pd.concat([data, data.assign(day=data["day"].to_numpy()[::-1])], ignore_index=True)
    assert_allclose(fit.predict(rows, se=True)[::5], fit.predict(rows[::5], se=True), 1e-6)
