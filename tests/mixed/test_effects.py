"""Tests of fixed effects and marginal means, against R's packages, dense algebra and theory."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gpustat
from gpustat import DataWarning, InputError
from gpustat.mixed import Genotypes, Model, Pedigree, SingleStep
from gpustat.mixed._inference import solution
from gpustat.mixed._inference.effects import hypotheses, information, tukey
from gpustat.mixed._results.tables import effects
from gpustat.mixed._solvers import plan
from tests.oracles import ftests, genomic, mixed
from tests.support import case, expected

pytestmark = pytest.mark.usefixtures("one_thread")
DESIGNS = expected("mixed/lmertest_designs")
DATA = pd.read_csv(case("mixed/lmertest_designs") / "data.csv")
METHODS = "satterthwaite", "kenward-roger"


def quietly(formula, data=DATA, **options):
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return Model(formula, data, **options)


@pytest.fixture(scope="module")
def fit():
    return Model("y ~ A * B + x + (1 | g) + (1 | h)", DATA).reml()


@pytest.mark.parametrize(
    ("name", "factors"),
    [("ham", ["Product"]), ("slopes_chickweight", ["Diet"]), ("splitplot_oats", ["nitro"])],
)
def test_reference_cases(name, factors):
    answers = expected(f"mixed/ftests_{name}")
    fit = Model(answers["formula"], pd.read_csv(case(f"mixed/ftests_{name}") / "data.csv")).reml()
    tables = {"marginal_means": fit.means(factors)}
    for df in "satterthwaite", "kenward_roger":
        tables[f"t_{df}"] = fit.tests(df).iloc[:, :5]
        tables |= {f"type{kind}_{df}": fit.anova(kind, df) for kind in (1, 2, 3)}
    for key in tables.keys() & answers.keys():
        assert_allclose(tables[key], pd.DataFrame(answers[key]).T[: len(tables[key])], 1e-4)
    assert_allclose(fit.fixed_cov, answers["fixed_covariance"], 1e-5, 1e-8)


@pytest.mark.filterwarnings("ignore:.*cannot be estimated")
@pytest.mark.parametrize("name", DESIGNS)
def test_lmertest_pbkrtest_and_emmeans_agree(name):
    answers = DESIGNS[name]
    model = quietly(answers["formula"], weights="w" if name == "weights" else None)
    fit = model.ml() if name == "ml" else model.reml()
    assert bool(fit.boundary) == answers["singular"][0]
    assert_allclose([fit.loglik, fit.aic, fit.bic], answers["criteria"], atol=1e-3)
    assert_allclose(fit.fitted[:5], answers["fitted"], atol=1e-4)
    assert_allclose(fit.residuals_of("pearson")[:5], answers["pearson"], atol=1e-4)
    assert_allclose(fit.predict(DATA[:5], random=False), answers["population"], atol=1e-4)
    for df in answers.keys() & set(METHODS):
        for key, table in answers[df].items():
            kind, _, term = key.partition(" ")
            if kind == "type":
                first = int(name == "nested" and term != "1")  # See the case's SOURCE.md.
                ours, table = fit.anova(term, df)[first:], table[first:]
            elif kind == "means":
                ours = fit.means(term.split(":")[::-1], df)
            elif kind == "pairs":
                ours = fit.means(term, df, pairwise=True).iloc[:, [0, 1, 2, 5, 6, 3, 4]]
            elif fit.aliased:  # R sets other effects to 0.
                continue
            else:
                ours = fit.tests(df).iloc[:, :5]
            assert_allclose(ours, table, 1e-3, 1e-7, err_msg=f"{df} {key}")


@pytest.mark.parametrize("second", ["B", "D"])
@pytest.mark.parametrize(
    "spelling",
    ["C(A, Sum) * C({}, Helmert)", "C(A, Treatment('a3')) * C({}, Poly)", "0 + A * C({}, Diff)"],
)
def test_the_coding_of_factors_does_not_matter(second, spelling):
    first, other = (
        quietly(f"y ~ {terms} + x + (1 | g)").reml()
        for terms in (f"A * {second}", spelling.format(second))
    )
    for kind in 2, 3:
        assert_allclose(other.anova(kind), first.anova(kind), 1e-5)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        assert_allclose(other.means("A"), first.means("A"), 1e-5)


def test_the_units_of_traits_and_covariates_do_not_matter(fit):
    data = DATA.assign(y=1e-6 * DATA["y"] + 3, x=1e3 * DATA["x"] + 1e9)
    other = Model("y ~ A * B + x + (1 | g) + (1 | h)", data).reml()
    for df in METHODS:
        assert_allclose(other.anova(3, df), fit.anova(3, df), 1e-5)


@pytest.mark.parametrize("terms", ["A / N", "A / label"])
def test_type_3_of_an_outer_factor_compares_its_marginal_means(terms):
    data = DATA.assign(label=DATA["A"] + DATA["N"])
    fit = quietly(f"y ~ {terms} + (1 | g)", data).reml()
    cells = Model("y ~ 0 + label + (1 | g)", data).reml()
    members = pd.get_dummies(cells.fixed.index.str[6:8]).T.to_numpy(float)
    averages = members / members.sum(axis=1, keepdims=True)
    assert_allclose(fit.means("A")["se"], cells.contrast(averages)["se"], 1e-5)
    assert_allclose(fit.anova()[:1], cells.contrast(averages[1:] - averages[0], joint=True), 1e-5)


def test_a_term_keeps_only_what_others_leave_of_it():
    data = DATA.assign(copy=DATA["A"], part=DATA["B"] == "b1")
    table = quietly("y ~ A + copy + part + B + (1 | g)", data).reml().anova
    assert table(1)["num_df"].tolist() == [2, 0, 1, 2]
    assert table(3)["num_df"].tolist() == [0, 0, 0, 2]
    assert table(3)["pvalue"].isna().tolist() == [True, True, True, False]


def test_a_wide_factor_is_absorbed_and_gets_wald_tests(monkeypatch):
    fit = Model("y ~ A * x + C(pen) + B + (1 | g)", DATA.assign(pen=DATA.index % 55)).reml()
    absorbed, tests = [fit.anova(kind) for kind in (1, 2, 3)], fit.tests()
    wald = fit.anova(3, "wald").loc["C(pen)"]
    monkeypatch.setattr(hypotheses, "MIN_ABSORBED", 1000)
    assert_allclose([fit.anova(kind) for kind in (1, 2, 3)], absorbed, 1e-7)
    for name, value in {"WIDE": 50, "MAX_DENSE": 50, "MAX_WEIGHTS": 100}.items():
        monkeypatch.setattr(effects, name, value)
    absorbed[0].loc["C(pen)"], absorbed[2].loc["C(pen)"] = np.nan, wald
    assert_allclose([fit.anova(1), fit.anova(3)], absorbed[::2], 1e-7)
    assert_allclose(fit.tests()["se"], tests["se"])
    assert_allclose(fit.tests()["df"], tests["df"].mask(tests.index.str.contains("pen"), np.inf))


@pytest.mark.parametrize("terms", ["0 + B", "0 + B + log(w)", "A * D + I(x**2)"])
def test_a_smaller_model_gives_the_same_wald_tests(monkeypatch, terms):
    fit = quietly(f"y + flat ~ {terms} + (1 | g)", weights="w").reml()
    wanted = fit.anova(2, "wald")
    monkeypatch.setattr(effects, "MAX_DENSE", 0)
    wanted[wanted.index.isin(["A", "D"], "term")] = np.nan  # Their interaction contains them.
    assert_allclose(fit.anova(2), wanted, 1e-6)


def test_without_random_terms_the_tests_are_those_of_least_squares():
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    fit, peer = Model("y ~ A * B", DATA).reml(), ols("y ~ C(A, Sum) * C(B, Sum)", DATA).fit()
    for kind in 1, 2, 3:
        table = anova_lm(peer, typ=kind).iloc[-4:-1].assign(den_df=peer.df_resid)
        for df in METHODS:
            assert_allclose(fit.anova(kind, df), table[["df", "den_df", "F", "PR(>F)"]], 1e-5)


class Animals:
    """Two traits with gaps, weights and two residual classes, as a model and as dense matrices."""

    def __init__(self, kind):
        rng, size = np.random.default_rng(5), 50
        ids, sires, dams = mixed.random_pedigree(rng, size)
        self.K, relation = mixed.relationships(sires, dams), Pedigree(ids, sires, dams)
        if kind == "genotypes":
            calls = genomic.random_calls(rng, size, 30, 0)
            self.K, relation = genomic.vanraden(calls), Genotypes(calls, ids)
        elif kind == "single-step":
            calls = genomic.random_calls(rng, 20, 30, 0)
            self.K = genomic.single_step(self.K, genomic.vanraden(calls), ids[-20:] - 1, 0.05, True)
            relation = SingleStep(relation, Genotypes(calls, ids[-20:]), 0.05, True)
        animal = rng.integers(4, size, 130)
        data = pd.DataFrame({"id": ids[animal], "x": animal / 9 + rng.normal(size=130)})
        data = data.assign(w=rng.uniform(0.5, 2, 130), sex=rng.integers(2, size=130))
        self.Z = np.eye(size)[animal]
        self.covariances = {"K(id)": self.Z @ self.K @ self.Z.T}
        for sex in 0, 1:
            self.covariances[f"residual[{sex}]"] = np.diag((data["sex"] == sex) / data["w"])
        V = sum(np.kron(part, [[1, 2], [2, 16]]) for part in self.covariances.values())
        y = np.linalg.cholesky(V) @ rng.normal(size=260)
        self.seen = (np.arange(260) % 7 != 0) & (np.arange(260) % 28 != 3)
        data[["a", "b"]] = np.where(self.seen, y, np.nan).reshape(-1, 2)
        self.data, self.y = data, y[self.seen]
        self.X = np.kron(np.column_stack([np.ones(130), data["x"]]), np.eye(2))[:, [0, 2, 1, 3]]
        options = {"relations": {"K": relation}, "weights": "w", "residual_by": "sex"}
        self.model = Model("a + b ~ x + (1 | K(id))", data, **options)

    def dense(self, name, matrix):
        return np.kron(self.covariances[name], matrix)[np.ix_(self.seen, self.seen)]


@pytest.mark.parametrize(
    ("kind", "by_records"),
    [("pedigree", False), ("genotypes", False), ("genotypes", True), ("single-step", False)],
)
def test_relations_traits_weights_and_classes_give_the_dense_answers(monkeypatch, kind, by_records):
    monkeypatch.setattr(plan, "_is_by_records", lambda _: by_records)
    animals = Animals(kind)
    fit, X = animals.model.reml(), animals.X[animals.seen]
    assert not fit.boundary
    V = sum(animals.dense(name, matrix) for name, matrix in fit.variances.items())
    changes = np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
    derivatives = [animals.dense(name, change) for name in fit.variances for change in changes]
    for df, oracle in zip(METHODS, (ftests.satterthwaite, ftests.kenward_roger), strict=True):
        tests = fit.tests(df)
        assert_allclose(tests.iloc[:, :3], oracle(animals.y, X, V, derivatives), 1e-5)
        slopes = tests.xs("x", level="effect")
        assert_allclose(fit.anova(3, df)[["den_df", "pvalue"]], slopes[["df", "pvalue"]], 1e-6)

    # The error variance of a prediction, by the formula for the best linear unbiased predictor.
    shared = np.kron(animals.covariances["K(id)"], fit.variances["K(id)"])
    system = np.block([[V, X], [X.T, np.zeros((4, 4))]])
    sides = np.vstack([shared[animals.seen], animals.X.T])
    errors = np.sqrt(shared.diagonal() - (sides * np.linalg.solve(system, sides)).sum(axis=0))
    for rows in 3, 130:
        assert_allclose(
            fit.predict(animals.data[:rows], se=True)["se"], errors.reshape(-1, 2)[:rows]
        )

    # Beyond a factorisation's reach, conjugate gradients give Wald tests.
    known, large = fit.tests("wald"), pickle.loads(pickle.dumps(fit))
    monkeypatch.setattr(solution, "within_reach", lambda *_: False)
    assert_allclose(large.tests(), known, 1e-4)
    assert_allclose(large.predict(animals.data[:3], se=True)["se"], errors.reshape(-1, 2)[:3], 1e-5)
    assert f"{known['se'].iloc[1]:.6g}"[:-2] in repr(large)
    with pytest.raises(InputError, match="too large to factorise"):
        large.tests("kenward-roger")


def test_genetic_groups_count_as_fixed_effects():
    rng = np.random.default_rng(2)
    ids, sires, dams = mixed.random_pedigree(rng, 120)
    share = np.zeros(121)
    for i, sire, dam in zip(ids, sires, dams, strict=True):
        share[i] = (share[sire] + (share[dam] if dam else 1)) / 2
    y = np.linalg.cholesky(mixed.relationships(sires, dams) + np.eye(120)) @ rng.normal(size=120)
    data = {"id": ids, "share": share[1:], "x": ids / 50 + rng.normal(size=120), "y": y}
    grouped = {"A": Pedigree(ids, sires, np.where(dams, dams, -1), groups=[-1])}
    fit = Model("y ~ x + (1 | A(id))", data, relations=grouped).reml()
    plain = Model("y ~ x + share + (1 | A(id))", data, relations={"A": Pedigree(ids, sires, dams)})
    for df in METHODS:
        assert_allclose(fit.tests(df), plain.reml().tests(df)[:2], 1e-4)


@pytest.mark.filterwarnings("ignore:the data cannot tell apart")
def test_variances_that_cannot_be_told_apart_spoil_only_the_tests_that_need_them():
    data = DATA.assign(record=DATA.index)
    twice = Model("y ~ A + x + (1 | g) + (1 | A) + (1 | record)", data).reml()
    plain = Model("y ~ A + x + (1 | g)", data).reml()
    for df in METHODS:
        assert twice.anova(3, df)["pvalue"].isna().tolist() == [True, False]
        assert twice.means("A", df, pairwise=True)["pvalue"].isna().all()
        assert_allclose(twice.tests(df).loc["x"], plain.tests(df).loc["x"], 1e-3)


def test_a_dense_factorisation_serves_on_every_device(device, monkeypatch):
    monkeypatch.setattr(plan, "_is_by_records", lambda _: True)
    calls = genomic.random_calls(np.random.default_rng(0), 12, 30, 0)
    model = Model("y ~ x + (1 | G(g))", DATA[:30], relations={"G": Genotypes(calls, range(1, 13))})
    fit = model.reml()
    K = genomic.vanraden(calls)[np.ix_(*[DATA["g"][:30] - 1] * 2)]
    V = sum(
        m.iloc[0, 0] * part for m, part in zip(fit.variances.values(), (K, np.eye(30)), strict=True)
    )
    X = np.column_stack([np.ones(30), DATA["x"][:30]])
    wanted = ftests.kenward_roger(DATA["y"][:30].to_numpy(), X, V, [K, np.eye(30)])
    assert fit.device == device
    assert_allclose(fit.tests("kenward-roger").iloc[:, :3], wanted, 1e-5)


def test_held_variances_are_known(fit):
    model = Model("y ~ A * B + x + (1 | g) + (1 | h)", DATA)
    without = Model("y ~ A * B + x + (1 | g)", DATA).reml()
    for df in METHODS:
        assert_allclose(model.reml(fixed={"h": 0}).tests(df), without.tests(df), 1e-4)
        assert_allclose(model.blup(fit.variances).tests(df), fit.tests("wald"), 1e-5)
    wald = fit.anova(3, "wald")
    assert_allclose(
        wald["pvalue"], stats.chi2.sf(wald["num_df"] * wald["statistic"], wald["num_df"])
    )


def test_the_average_information_serves_where_the_hessian_is_slow(monkeypatch, fit):
    monkeypatch.setattr(information, "MAX_HESSIAN_FLOPS", 0)
    assert_allclose(pickle.loads(pickle.dumps(fit)).tests()["df"], fit.tests()["df"], 0.1)


def test_a_threshold_model_has_wald_tests():
    model = Model(
        "y ~ A + x + (1 | g)", DATA.assign(y=DATA["y"].clip(0, 2).round()), family="threshold"
    )
    mode = model.blup({"g": 0.5})
    assert_allclose(mode.tests()[["estimate", "se"]], mode.fixed)
    assert np.isinf(mode.anova()["den_df"]).all()
    with pytest.raises(InputError, match="for linear models"):
        mode.tests("kenward-roger")


def test_tests_hold_their_level_where_wald_tests_do_not():
    """Three treatments of nine unequal plots, and no effect."""
    plot = np.repeat(np.arange(9), [2, 3, 9, 2, 5, 3, 7, 2, 4])
    model = Model("y ~ C(plot % 3) + (1 | plot)", {"y": np.cos(plot * np.arange(37)), "plot": plot})
    rng, differences, pvalues = np.random.default_rng(0), np.eye(3)[1:], []
    for _ in range(300):
        fit = model.with_response(rng.normal(size=9)[plot] + rng.normal(size=37)).reml()
        tests = [fit.contrast(differences, df, joint=True) for df in (*METHODS, "wald")]
        pvalues.append([test["pvalue"].item() for test in tests])
    rates = (np.array(pvalues) < 0.05).mean(axis=0)
    assert abs(rates[:2] - 0.05).max() < 0.03 < rates[2] - 0.05
    assert stats.kstest(np.array(pvalues)[:, 1], "uniform").pvalue > 0.01


def test_contrasts_in_every_form(fit):
    row = pd.Series(0.0, fit.fixed.index)
    row[["B[T.b2]", "B[T.b3]"]] = 1, -1
    table = fit.contrast(row.to_numpy())
    assert table["se"].item() == pytest.approx(np.sqrt(row @ fit.fixed_cov @ row))
    sparse = {"B[T.b3]": -1, "B[T.b2]": 1}
    for form in row[::-1], sparse, pd.DataFrame([sparse]), [list(row)], {"b2 - b3": sparse}:
        assert_allclose(fit.contrast(form), table)
    assert fit.contrast({"one": sparse, "two": list(row)}).index.tolist() == ["one", "two"]
    assert fit.contrast(row, value=table["high"].item())["pvalue"].item() == pytest.approx(0.05)
    twice = fit.contrast([row, 2 * row], joint=True)
    assert_allclose(twice, [[1, *table["df"], *table["statistic"] ** 2, *table["pvalue"]]])


def test_means_by_and_at(fit):
    at = {"x": [0, 5], "B": "b2"}
    means = fit.means("C(A)", by="x", at=at)
    rows = means.index.to_frame().assign(B="b2")
    assert_allclose(means[["estimate", "se"]], fit.predict(rows, random=False, se=True).iloc[:, :2])
    plain, bonferroni = (
        fit.means("A", by="B", pairwise=True, adjust=adjust) for adjust in ("none", "bonferroni")
    )
    assert plain.index[3] == ("b2", "a1 - a2")
    assert_allclose(
        plain.loc["b1"][:2],
        -fit.tests()[1:3].iloc[:, [0, 1, 2, 3, 4, 6, 5]] * [1, -1, -1, 1, -1, 1, 1],
    )
    assert_allclose(bonferroni["pvalue"], (3 * plain["pvalue"]).clip(0, 1))


def test_what_the_data_do_not_determine_is_nan():
    fit = quietly("y ~ A * D + (1 | g)").reml()
    with pytest.warns(DataWarning, match="1 of the 12 means cannot be estimated"):
        assert fit.means("A:D")["estimate"].isna().idxmax() == ("a2", "b1")
    with pytest.warns(DataWarning, match="cannot be estimated"):
        assert fit.contrast({fit.aliased[0]: 1}).isna().all(axis=None)
    assert fit.fixed_cov.isna().all().sum() == fit.tests()["se"].isna().sum() == 1


@pytest.mark.parametrize("means", [2, 5, 80])
def test_the_studentised_range_is_scipys(means):
    ranges, df = np.array([0.5, 3, 5, 7, 4]), np.array([3, 1, 12.5, 400, np.inf])
    assert_allclose(
        tukey.exceedance(ranges, means, df), stats.studentized_range.sf(ranges, means, df), 1e-4
    )
    df = np.linspace(2, 90, 40)
    assert_allclose(tukey.exceedance(tukey.critical(0.05, means, df), means, df), 0.05, 1e-4)
    far = np.array([12.0, 40.0])
    assert_allclose(tukey.exceedance(far, 2, far * 5), 2 * stats.t.sf(far / 2**0.5, far * 5), 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.tests("containment"), "df must be"),
        (lambda fit: fit.tests(level=95), "level"),
        (lambda fit: fit.anova(4), "type must be 1, 2 or 3"),
        (lambda fit: fit.contrast([1, -1]), "a weight for each of the 13"),
        (lambda fit: fit.contrast({"B": 1}), "no fixed effect 'B'"),
        (lambda fit: fit.contrast({"x": 1}, value=[1, 2]), "value must be"),
        (lambda fit: fit.means("g"), "not in the fixed part"),
        (lambda fit: fit.means("A", by="A"), "each only once"),
        (lambda fit: fit.means("A", at={"B": "b9"}), "must be among"),
        (lambda fit: fit.means("x", pairwise=True), "only one mean"),
        (lambda _: Model("y ~ A + (1 | g)", DATA).ml().tests("kenward-roger"), "by REML"),
    ],
)
def test_refusals(fit, call, message):
    with pytest.raises(InputError, match=message):
        call(fit)


def test_a_covariance_beyond_the_memory_budget_is_refused():
    data = {"y": np.cos(np.arange(3000)), "herd": np.arange(3000) // 2}
    fit = Model("y ~ 0 + C(herd)", data).blup({"residual": 1})
    with gpustat.config(memory="30MB"), pytest.raises(InputError, match="1,500 contrasts"):
        _ = fit.fixed_cov


@pytest.mark.parametrize("terms", ["1", "0"])
def test_a_model_without_terms_has_empty_tables(terms):
    fit = Model(f"y ~ {terms} + (1 | g)", DATA).reml()
    assert fit.anova().empty
    assert len(fit.tests()) == len(fit.fixed_cov) == int(terms)
    assert "residual" in repr(fit.summary())
