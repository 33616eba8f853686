"""PERMANOVA, dispersion and Mantel tests."""

import pickle
import tracemalloc
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import pdist, squareform

import gpustat
from benchmarks import ledger
from gpustat import InputError, resample
from gpustat._backend.arrays import to_host
from gpustat._backend.device import Device, use
from gpustat.bench._suites import WORKLOADS
from gpustat.resample._kernels.pairs import pair_kernels
from gpustat.resample._kernels.pairs.arguments import Symmetric
from tests.oracles import distances as oracle
from tests.support import case, expected

FOLDER = case("resample/community")
BRAY = pd.read_csv(FOLDER / "distances.csv", index_col=0)
PLOTS = pd.read_csv(FOLDER / "samples.csv", index_col=0)
VEGAN = dict(list(pd.read_csv(FOLDER / "vegan.csv").groupby("test")))
COUNT = 19_999


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with gpustat.config(device="cpu"):
        yield


def assert_agrees(test, statistic, pvalue, rtol=1e-9):
    """P-values are within four standard errors of their difference."""
    assert_allclose(test.statistic, statistic, rtol)
    assert np.all(abs(test.pvalue - pvalue) < 4 * np.sqrt(2 * pvalue * (1 - pvalue) / COUNT))


def options(strata=False):
    return {
        "n_resamples": COUNT,
        "scheme": resample.Strata(PLOTS["block"]) if strata else None,
        "rng": 1,
    }


def random_distances(size, seed=0):
    return squareform(pdist(np.random.default_rng(seed).normal(size=(size, 3)), "cityblock"))


def test_the_dune_meadows():
    data = pd.read_csv(case("resample/permanova_dune") / "data.csv")
    for name in "one_way", "sequential":
        answer = expected("resample/permanova_dune")[name]
        terms = pd.DataFrame(answer["terms"]).T
        test = resample.permanova(data.filter(regex=r"^d\d"), answer["formula"], data, **options())
        assert_agrees(test, terms["pseudo_F"][:-2], terms["p"][:-2], 1e-10)
        assert_allclose([*test.ss, test.residual_ss, test.total_ss], terms["ss"], 1e-10)
        assert_allclose(test.r2, terms["R2"][:-2], 1e-10)


def test_terms_agree_with_vegan():
    for (formula, by, strata), rows in VEGAN["permanova"].groupby(["formula", "option", "strata"]):
        test = resample.permanova(BRAY, formula, PLOTS, by=by, **options(strata))
        assert test.to_frame().index.tolist() == rows["term"].tolist()
        assert_allclose(test.to_frame()[["df", "ss"]], rows[["df", "ss"]], 1e-9)
        assert_agrees(test, rows["statistic"], rows["pvalue"])


def test_pairs_agree_with_vegan_on_their_samples():
    pairs = resample.permanova(BRAY, "depth + soil", PLOTS, pairwise=True, **options()).pairwise
    assert_agrees(pairs.loc["clay", "sand"], *VEGAN["pairwise"].iloc[1][["statistic", "pvalue"]])
    low, middle, high = np.sort(pairs["pvalue"])
    holm = np.maximum.accumulate([3 * low, 2 * middle, high]).clip(max=1)
    assert_allclose(np.sort(pairs["pvalue_holm"]), holm)


def test_dispersion_agrees_with_vegan():
    for row in VEGAN["permdisp"].itertuples():
        choices = {"centre": row.option, "bias_adjust": row.formula == "adjusted"}
        test = resample.permdisp(BRAY, PLOTS["soil"], **choices, **options())
        assert_agrees(test, row.statistic, row.pvalue, 1e-9 if row.option == "centroid" else 1e-3)
    for formula in "soil", "depth + soil":
        test = resample.permanova(BRAY, formula, PLOTS, **options())
        assert_agrees(test.dispersion["soil"], *VEGAN["permdisp"].iloc[0][["statistic", "pvalue"]])
        assert "Dispersion by soil" in repr(pickle.loads(pickle.dumps(test)))


def test_mantel_agrees_with_vegan():
    matrices = {"x": pdist(PLOTS[["x"]]).round(2), "depth": pdist(PLOTS[["depth"]]).round(1)}
    for row in VEGAN["mantel"].itertuples():
        second, control, *_ = *map(matrices.get, row.formula.split()), None
        test = resample.mantel(BRAY, second, row.option, control=control, **options(row.strata))
        assert_agrees(test, row.statistic, row.pvalue)


def test_both_agree_with_scikit_bio():
    answers, depths = expected("resample/community"), pdist(PLOTS[["depth"]]).round(1)
    assert_agrees(resample.permanova(BRAY, PLOTS["soil"], **options()), **answers["permanova"])
    assert_agrees(
        resample.mantel(BRAY, depths, alternative="absolute", **options()), **answers["mantel"]
    )


@pytest.mark.parametrize("kind", ["free", "strata", "clusters"])
def test_enumeration(device, kind):
    """Whole-number distances give many ties."""
    matrix, other = random_distances(6).round(), random_distances(6, 1).round()
    groups, x, labels = np.array([0, 1, 1, 0, 0, 1]), np.array([1, 2, 2, 4, 1, 7]), np.arange(6) % 3
    orders = np.array(list(permutations(range(6))))
    scheme = {"strata": resample.Strata(labels), "clusters": resample.Clusters(labels)}.get(kind)
    if kind == "strata":
        orders = orders[(labels[orders] == labels).all(axis=1)]
    elif kind == "clusters":
        orders = orders[(orders[:, 3:] == orders[:, :3] + 3).all(axis=1)]
    permuted = [matrix[np.ix_(order, order)] for order in orders]

    test = resample.permanova(
        matrix, "x + C(g)", {"x": x, "g": groups}, scheme=scheme, device=device
    )
    null = np.array([oracle.pseudo_f(each, [x, groups]) for each in permuted])
    assert test.exact
    assert_allclose([test.statistic, test.pvalue], [null[0], (null > null[0] - 1e-9).mean(axis=0)])

    test = resample.mantel(matrix, other, alternative="absolute", scheme=scheme, device=device)
    null = np.array([oracle.correlation(each, other) for each in permuted])
    assert_allclose(np.sort(test.null_distribution), np.sort(null), atol=1e-12)
    assert test.pvalue == pytest.approx((abs(null) > abs(null[0]) - 1e-9).mean())


@pytest.mark.parametrize(("size", "rows", "columns"), [(3, 1, 1), (35, 134, 5), (75, 4, 66)])
def test_the_kernel_at_the_edges_of_its_tiles(device, size, rows, columns):
    rng = np.random.default_rng(size)
    basis, table = rng.normal(size=(size, 3)), random_distances(size)
    orders = [rng.random((count, size)).argsort().astype(np.int32) for count in (rows, columns)]
    i, j = np.tril_indices(size, -1)
    dense = basis @ basis.T, 2 * table**2 - table + 3
    left, right = (x[order[:, i], order[:, j]] for x, order in zip(dense, orders, strict=True))
    with use(device) as target:
        basis, table, *orders = target.put_all([basis, table, *orders])
        sums = pair_kernels(target).inner_products(
            Symmetric(basis, True), orders[0], Symmetric(table, False, 2.0, -1.0, 3.0), orders[1]
        )
        assert_allclose(to_host(sums), left @ right.T, 1e-10, 1e-8)


def test_the_kernel_with_groups(device):
    rng, table, weights = np.random.default_rng(1), random_distances(50), np.diag([0.5, 2, 0, 3])
    rows, columns = (rng.random((count, 50)).argsort().astype(np.int32) for count in (3, 35))
    rows, (i, j) = rows % 7 % 4, np.tril_indices(50, -1)
    answer = (2 * weights - 1)[rows[:, i], rows[:, j]] @ table[columns[:, i], columns[:, j]].T
    with use(device) as target:
        weights, rows, table, columns = target.put_all([weights, rows, table, columns])
        left = Symmetric(weights, linear=2.0, constant=-1.0)
        sums = pair_kernels(target).inner_products(left, rows, Symmetric(table), columns)
        assert_allclose(to_host(sums), answer, 1e-10, 1e-8)


def test_many_samples_give_the_classical_f_whatever_the_threads():
    y, x = np.random.default_rng(1).normal(size=(2, 601))
    tests = []
    for threads in 1, 2:
        with gpustat.config(threads=threads):
            tests.append(
                resample.permanova(pdist(y[:, None]), "x", {"x": x}, n_resamples=999, rng=1)
            )
    line = stats.linregress(x, y)
    assert_allclose(tests[0].statistic, (line.slope / line.stderr) ** 2)
    assert stats.kstest(tests[0].null_distribution[:, 0], stats.f(1, 599).cdf).pvalue > 0.001
    assert_array_equal(tests[0].null_distribution, tests[1].null_distribution)


def test_a_gpu_draws_the_same_replicates(cuda):
    def run(device):
        test = resample.permanova(BRAY, "soil", PLOTS, n_resamples=200, rng=1, device=device)
        return test.null_distribution[:, 0], test.dispersion["soil"].null_distribution

    assert_allclose(run("cuda"), run("cpu"), 1e-9)


def test_the_grid_keeps_the_level_and_the_precision_of_separate_permutations():
    groups, runs = np.arange(12) % 3, range(500)
    pvalues = [
        resample.permanova(
            random_distances(12, k), groups, n_resamples=39, dispersion=False, rng=k
        ).pvalue[0]
        for k in runs
    ]
    assert (
        stats.chisquare(np.bincount(np.rint(np.multiply(pvalues, 40)).astype(int))[1:]).pvalue
        > 0.001
    )
    first, second = random_distances(12), random_distances(12, 1)
    pvalues = np.array(
        [resample.mantel(first, second, n_resamples=499, rng=k).pvalue for k in runs]
    )
    assert pvalues.var() == pytest.approx(pvalues.mean() * (1 - pvalues.mean()) / 500, rel=0.2)


def test_every_spelling_gives_the_same_result():
    def run(distances, data):
        return resample.permanova(distances, "depth + soil", data, n_resamples=99, rng=1).to_frame()

    shuffled, numbered = PLOTS.sample(frac=1, random_state=1), PLOTS.reset_index(drop=True)
    plain = BRAY.to_numpy()
    for distances, data in (
        (BRAY, pd.concat([shuffled, shuffled.rename(index=str.upper)])),
        (BRAY[shuffled.index], PLOTS),
        (BRAY.reset_index(drop=True), shuffled),
        (pd.DataFrame(plain, columns=list(map(str, range(30)))), numbered[::-1]),
        (squareform(plain), numbered.to_dict("list")),
        (plain + np.triu(plain) * 1e-12 + 1e-9 * np.eye(30), PLOTS),
        (plain.tolist(), PLOTS.assign(depth=PLOTS["depth"] + 1e6)),
    ):
        pd.testing.assert_frame_equal(run(distances, data), run(BRAY, PLOTS), rtol=1e-7)
    matched = resample.mantel(BRAY, 1e200 * (1 - BRAY.loc[shuffled.index, shuffled.index]), rng=1)
    assert (matched.statistic, matched.pvalue) == (pytest.approx(-1), 1)


@pytest.mark.parametrize(
    ("formula", "same"),
    [
        ("d ~ `soil type` + Mean.depth", "soil + depth"),
        ("scale(Mean.depth) + C(code) + C", "depth + soil + grazed"),
        ("day + factor(code)", "depth + soil"),
        ("poly(depth, 1) + unused", "depth + soil"),
    ],
)
def test_other_names_and_types_of_columns(formula, same):
    data = PLOTS.assign(
        code=pd.factorize(PLOTS["soil"])[0],
        C=PLOTS["grazed"] == "yes",
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(PLOTS["depth"], "D"),
        unused=pd.Categorical(PLOTS["soil"], ["sand", "peat", "clay", "loam"]),
        **{"soil type": PLOTS["soil"].astype(object), "Mean.depth": PLOTS["depth"].astype(object)},
    )
    ours, plain = (resample.permanova(BRAY, x, data, n_resamples=9) for x in (formula, same))
    assert_allclose([ours.df, ours.ss], [plain.df, plain.ss])
    assert resample.permanova(BRAY, data["code"], n_resamples=9).df == 2


def test_samples_with_missing_values_can_be_left_out():
    data, kept = PLOTS.assign(soil=PLOTS["soil"].mask(PLOTS.index == "s4")), PLOTS.index.drop("s4")
    with pytest.raises(InputError, match="soil is missing for the sample 's4'"):
        resample.permanova(BRAY, "soil", data)
    test = resample.permanova(BRAY, "soil", data, nan_policy="omit", **options(True))
    assert (
        test.pvalue
        == resample.permanova(BRAY.loc[kept, kept], "soil", data, **options(True)).pvalue
    )


def test_degenerate_terms_are_reported():
    with pytest.warns(gpustat.DataWarning, match="adds nothing"):
        test = resample.permanova(BRAY, "soil + copy", PLOTS.assign(copy=PLOTS["soil"]), rng=1)
    assert (test.status.tolist(), np.isnan(test.pvalue).tolist()) == (["ok", "aliased"], [0, 1])
    with pytest.warns(gpustat.DataWarning, match="same statistic"):
        assert resample.permanova(1 - np.eye(30), "soil", PLOTS).pvalue == 1
    test = resample.permanova(BRAY, "block + soil", PLOTS, **options(True))
    assert np.isnan(test.dispersion["block"].pvalue)
    apart = resample.permanova(pdist(np.repeat([[0.1], [0.7]], 4, axis=0)), list("aaaabbbb"))
    assert (apart.statistic, apart.pvalue) == (np.inf, 2 / 70)


@pytest.mark.parametrize(
    ("distances", "formula", "message"),
    [
        (np.tril(BRAY), "soil", "not symmetric"),
        (1 - BRAY, "soil", "from itself"),
        (-BRAY, "soil", "negative"),
        (BRAY.mask(BRAY.iloc[1, 2] == BRAY), "soil", r"\['s2', 's3'\] is nan"),
        (BRAY.rename(columns={"s1": "t1"}), "soil", "same labels"),
        (BRAY.rename(columns=str.upper, index=str.upper), "soil", "lacks 30"),
        (np.ones(7), "soil", "square matrix"),
        (np.ones(10), "soil", "each of the 5 samples"),
        (np.broadcast_to(0.0, (20_001, 20_001)), "soil", "20,000 samples"),
        (0 * BRAY, "soil", "all 0"),
        (BRAY, "soyl", "names 'soyl'"),
        (BRAY, "soil +", "not a formula"),
        (BRAY, "1", "no term"),
        (BRAY, "log(x - 50)", "not finite"),
        (BRAY, "C(x):C(depth)", "no residual"),
    ],
)
def test_refusals(distances, formula, message):
    with pytest.raises(InputError, match=message):
        resample.permanova(distances, formula, PLOTS)


def test_mantel_refuses_what_has_no_correlation():
    for second, control, message in (
        (np.full(435, 0.1), None, "equal"),
        (BRAY**2, BRAY, "explains"),
        (np.ones(6), None, "same samples"),
    ):
        with pytest.raises(InputError, match=message):
            resample.mantel(BRAY, second, control=control)


@pytest.mark.parametrize(
    ("formula", "same"),
    [
        ("depth + I(k^2)", "depth + I(k * k)"),
        ("I((depth + k)^2)", "I((depth + k) * (depth + k))"),
        ("(depth + k)^2", "depth * k"),
        ("depth + soil type * k", "depth + soil * k"),
        ("depth + `soil type`", "depth + soil"),
        ("C(soil-k2) + pH (H2O)", "soil + depth"),
        ("as.factor(k) + I(0.5 * depth)", "C(k) + depth"),
        ("d ~ . - soil type - soil-k2 - pH (H2O)", "soil + depth + k"),
    ],
)
def test_a_formula_means_what_it_does_in_r(formula, same):
    more = {"soil type": PLOTS["soil"], "soil-k2": PLOTS["soil"], "pH (H2O)": PLOTS["depth"]}
    data = PLOTS[["soil", "depth"]].assign(k=np.arange(30) % 4, **more)
    tests = (resample.permanova(BRAY, text, data, n_resamples=1) for text in (formula, same))
    assert_allclose(*(test.statistic for test in tests))


def test_samples_are_found_by_their_numbers_as_text_or_by_a_column_of_names():
    def run(distances, data):
        scheme = resample.Strata(data["block"])
        return resample.permanova(distances, "depth + soil", data, scheme=scheme, rng=1).to_frame()

    numbers = pd.RangeIndex(1, 31)
    as_text = pd.DataFrame(BRAY.to_numpy(), numbers.astype(str), numbers.astype(str))
    for distances, data in (
        (as_text, PLOTS.loc[BRAY.index].set_axis(numbers)[::-1]),
        (BRAY, PLOTS[::-1].reset_index()),
        (np.ma.masked_invalid(BRAY.to_numpy()), PLOTS.loc[BRAY.index]),
    ):
        pd.testing.assert_frame_equal(run(distances, data), run(BRAY, PLOTS))
    numbered = pd.DataFrame(BRAY.to_numpy(), numbers, numbers).iloc[::-1, ::-1]
    assert resample.mantel(as_text, numbered).statistic == pytest.approx(1)
    with pytest.raises(InputError, match="lacks"):  # These numbers only count the rows.
        run(as_text, pd.concat([PLOTS, PLOTS], ignore_index=True))
    with pytest.raises(InputError, match="repeats"):
        run(BRAY, PLOTS[::-1].reset_index().set_axis([0] * 30))


def test_pairs_of_numbered_groups_are_asked_for_by_their_column():
    test = resample.permanova(BRAY, "C(k)", {"k": np.arange(30) % 3}, pairwise="k", n_resamples=1)
    assert len(test.pairwise) == 3


def test_dispersion_refuses_distances_whose_squares_overflow():
    with pytest.raises(InputError, match="squared"):
        resample.permdisp(BRAY * 1e170, PLOTS["soil"])


def test_memory_does_not_grow_with_the_permutations():
    def peak(count):
        tracemalloc.start()
        resample.mantel(*matrices, n_resamples=count, keep_replicates=False)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    matrices = random_distances(12), random_distances(12, 1)
    assert peak(9_000_000) < 1.1 * peak(4_500_000)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("name", ["permanova", "mantel"])
def test_launches_and_waits_do_not_grow_with_the_permutations(name):
    def counts(count):
        trial = WORKLOADS[name].prepare((14, count))
        with ledger.simulated_h100(), gpustat.config(device="cuda"):
            assert trial.is_right(trial.run())
            totals = ledger.record(trial.run)[0].totals()
        return totals["launches"], totals["waits"], totals["bytes_down"]

    few, many = counts(299), counts(19_999)
    assert few == many


@pytest.mark.usefixtures("simulator")
def test_auto_leaves_small_pairs_of_groups_on_the_cpu():
    def launches(**more):
        groups, options = PLOTS["soil"], {"n_resamples": 99, "rng": 1, "device": "auto"}
        with ledger.simulated_h100():
            bray = Device(0).put(BRAY)
            counts, _ = ledger.record(lambda: resample.permanova(bray, groups, **options, **more))
        return counts.totals()["launches"]

    assert launches(pairwise=True) == launches() > 0
