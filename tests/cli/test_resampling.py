import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpustat import resample
from tests.support import case

CD4, ASAT, DARWIN, FIRMS, MICE, NILE, PLANT = (
    case(f"resample/{name}") / "data.csv"
    for name in (
        "cd4",
        "asat_ties",
        "darwin",
        "grunfeld_cluster",
        "hyper_scan",
        "nile_block",
        "stackloss_freedman_lane",
    )
)


@pytest.fixture
def table(run, tmp_path):
    """Runs a command, and gives the table that it saved and all that it said."""

    def command(*args):
        status, out, err = run(*args, "--out", tmp_path / "out.csv")
        assert status == 0, err
        return pd.read_csv(tmp_path / "out.csv", index_col="name"), out + err

    return command


def test_bootstrap_with_no_options_gives_each_mean(table):
    result, output = table("bootstrap", CD4)
    assert result["estimate"].to_dict() == pytest.approx(pd.read_csv(CD4).mean().to_dict())
    for words in (
        "Statistic: mean",
        "95% BCa interval",
        "9,999 resamples of observations",
        "3.288",
    ):
        assert words in output


def test_efrons_interval_and_its_picture(table, tmp_path):
    options = "--statistic", "pearson", "--level", 0.9, "--resamples", 100_000
    result, _ = table("bootstrap", CD4, *options, "--plot", tmp_path / "cd4.png")
    assert result.loc["pearson", ["low", "high"]].tolist() == pytest.approx(
        [0.544, 0.8408], abs=0.0073
    )
    assert (tmp_path / "cd4.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("args", "row", "error"),
    [
        ([NILE, "volume", "--block-length", 8, "--block-kind", "stationary"], "volume", 33.74),
        ([NILE, "VOLUME", "--parametric", "normal"], "VOLUME", 16.84),
        (
            [
                FIRMS,
                "invest",
                "value",
                "capital",
                "--statistic",
                "least_squares",
                "--cluster",
                "firm",
            ],
            "capital",
            0.0879,
        ),
        ([NILE, "volume", "--wild", "webb"], "volume", 16.84),
    ],
)
def test_schemes(table, args, row, error):
    assert table("bootstrap", *args)[0].loc[row, "standard_error"] == pytest.approx(error, rel=0.03)


def test_permute_finds_the_group(table):
    result, output = table("permute", ASAT, "--first", "Compound", "--alternative", "greater")
    assert result.loc["asat", ["statistic", "pvalue"]].tolist() == pytest.approx(
        [0.2372, 0.1083], abs=0.01
    )
    assert "Group: group" in output
    assert "Compound (15 rows), then Control (19 rows)" in output


def test_permute_flips_one_column_and_shuffles_two(table):
    result, _ = table("permute", DARWIN, "--resamples", 40_000, "--alternative", "greater")
    assert result["pvalue"].item() == pytest.approx(863 / 32768)
    assert table("permute", CD4)[0].loc["pearson", "statistic"] == pytest.approx(0.7231654)
    assert "type: samples" in table("permute", CD4, "--statistic", "mean_difference")[1]


def test_permute_scans_many_columns(table):
    result, output = table("permute", MICE)
    assert (len(result), result["statistic"].abs().idxmax()) == (170, "D4Mit164")
    assert "Predictor: bp" in output
    options = "--predictor", "WATERTEMP", "--covariate", "AIRFLOW", "--covariate", "ACIDCONC"
    assert table("permute", PLANT, *options)[0].loc["STACKLOSS", "statistic"] == pytest.approx(
        3.519567
    )


@pytest.fixture
def trial(tmp_path):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "arm": rng.permutation(np.arange(40) % 2),
            "site": np.arange(40) // 10,
            "=days": rng.exponential(30, 40).round(),
            "died": rng.integers(2, size=40),
            "grade": rng.choice(["low", "mid", "high"], 40),
        }
    )
    frame.to_csv(tmp_path / "trial.csv", index=False)
    return tmp_path / "trial.csv", frame


def test_survival_within_strata(table, trial):
    path, frame = trial
    result, _ = table(
        "permute", path, "=days", "--group", "arm", "--event", "died", "--strata", "site"
    )
    arms = [frame[frame["arm"] == arm] for arm in (1, 0)]
    samples = [resample.survival(arm["=days"], arm["died"]) for arm in arms]
    expected = resample.permutation_test(
        samples, "log_rank", scheme=resample.Strata(pd.concat(arms)["site"]), rng=0
    )
    assert result.loc["'=days", ["statistic", "pvalue"]].tolist() == pytest.approx(
        [expected.statistic, expected.pvalue]
    )


def test_categories_and_max_t_of_groups(table, trial):
    path, frame = trial
    expected = stats.chi2_contingency(pd.crosstab(frame["arm"], frame["grade"])).statistic
    for args in (["grade", "--group", "arm"], ["arm", "grade"]):
        result, _ = table("permute", path, *args, "--statistic", "chi-square")
        assert result["statistic"].item() == pytest.approx(expected)
    result, _ = table("permute", path, "site", "died", "--group", "arm")
    arms = [frame.loc[frame["arm"] == arm, "died"] for arm in (1, 0)]
    assert result.loc["died", "statistic"] == pytest.approx(
        stats.ttest_ind(*arms, equal_var=False).statistic
    )


def test_a_missing_value_names_its_line_unless_omitted(run, table, tmp_path):
    (path := tmp_path / "gaps.csv").write_text("a;b\n1,5;2\n2,5;NA\n4;7\n8;9\n3;1\n6;4\n")
    assert "line 3: b is missing" in run("bootstrap", path)[2]
    result, _ = table("bootstrap", path, "--omit-missing")
    assert result["estimate"].tolist() == pytest.approx([25 / 6, 23 / 5])
    np.save(path := tmp_path / "gaps.npy", [[1, 2], [3, np.nan], [4, 5]])
    assert "values[1, 1] is nan; correct it, or pass --omit-missing" in run("permute", path)[2]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["bootstrap", CD4, "weight"], "one column 'weight'"),
        (["bootstrap", CD4, "--statistic", "mode"], "must be one of"),
        (["bootstrap", CD4, "--level", 95], "between 0 and 1"),
        (["bootstrap", CD4, "--block-length", 2, "--wild", "webb"], "cannot be combined"),
        (["bootstrap", CD4, "--plot", "picture.doc"], "png"),
        (["bootstrap", CD4, "--out", "no/such.csv"], "no folder"),
        (["bootstrap", ASAT, "group"], "holds text"),
        (["bootstrap", ASAT, "--statistic", "pearson"], "needs 2 columns"),
        (["bootstrap", ASAT, "--group", "group", "--statistic", "median"], "does not compare"),
        (["permute", ASAT, "--first", "Placebo"], "--first must be"),
        (["permute", ASAT, "--max-t", "--statistic", "mean"], "own statistic"),
        (["permute", FIRMS, "--group", "firm", "--predictor", "year"], "either a --group"),
        (["permute", CD4, "--tfce", "--max-t"], "choose one"),
        (["permute", CD4, "--grid", "1x2"], "need --tfce"),
        (["permute", CD4, "--tfce", "--grid", "2x2"], "product is the 2 features"),
        (["permute", CD4, "--tfce", "--neighbours", CD4], "is not one of the features"),
        (["permute", CD4, "--tfce", "--values", CD4], "must be a .npy file"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run, args, message):
    status, out, err = run(*args)
    assert (status, out) == (2, "")
    assert re.search(rf"(^|\n)error: .*{message}.*\n$", err)


def test_a_mistyped_label_does_not_become_a_third_group(run, tmp_path):
    (path := tmp_path / "slip.csv").write_text(ASAT.read_text().replace("Control", "control", 1))
    assert "line 2: no other row has the group 'control'" in run("permute", path)[2]


def test_the_data_are_never_overwritten(run, trial):
    path, _ = trial
    before = path.read_bytes()
    assert run("bootstrap", path, "--out", path)[0] == 2
    assert path.read_bytes() == before


def test_text_is_not_written_under_a_workbooks_name(run, tmp_path):
    (tmp_path / "y.csv").write_text("y\n1\n3\n2\n")
    status, _, err = run("bootstrap", tmp_path / "y.csv", "--out", tmp_path / "interval.xlsx")
    assert (status, ".csv" in err) == (2, True)


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 3), (np.float32, 10), (np.float16, 10)])
def test_narrow_floats_in_parquet_keep_their_ties(table, tmp_path, dtype, unit):
    whole = np.array([27, 31, 24, 29, 33, 26, 22, 28, 25, 21, 30, 23])
    frame = pd.DataFrame({"y": (whole / unit).astype(dtype), "arm": np.arange(12) < 6})
    frame.to_parquet(tmp_path / "a.parquet")
    expected = np.mean([sum(chosen) >= whole[:6].sum() for chosen in combinations(whole, 6)])
    for options in (), ("--max-t",):
        result, _ = table(
            "permute",
            tmp_path / "a.parquet",
            "--group",
            "arm",
            "--alternative",
            "greater",
            *options,
        )
        assert result["pvalue"].item() == pytest.approx(expected)


def test_a_cluster_with_rows_in_both_groups_is_drawn_whole(run, table, tmp_path):
    rng, clinic = np.random.default_rng(1), np.arange(120) // 10
    frame = pd.DataFrame({"clinic": clinic, "arm": np.arange(120) % 2})
    frame["y"] = rng.normal(0, 6, 12)[clinic] + rng.normal(size=120)
    frame.sample(frac=1, random_state=1).to_csv(tmp_path / "a.csv", index=False)
    means = frame.pivot_table("y", "clinic", "arm")
    args = tmp_path / "a.csv", "y", "--group", "arm", "--cluster", "clinic"
    error = table("bootstrap", *args)[0]["standard_error"].item()
    assert error == pytest.approx((means[1] - means[0]).sem(ddof=0), rel=0.03)
    assert "--strata" in run("permute", *args)[2]


@pytest.fixture
def images(tmp_path):
    """Twelve images of 2 x 3 in three arms, as columns of a table and as an array."""
    values = np.random.default_rng(1).normal(size=(12, 2, 3)).round(3)
    values[:4, 0] += 4
    frame = pd.DataFrame(values.reshape(12, -1), columns=list("uvwxyz"))
    frame.assign(arm=np.repeat([1, 2, 3], 4)).to_csv(tmp_path / "a.csv", index=False)
    np.save(tmp_path / "a.npy", values)
    return values, np.repeat(list("abc"), 4)


def test_max_t_of_three_groups(table, tmp_path, images):
    values, groups = images
    result, _ = table("permute", tmp_path / "a.csv", "--group", "arm", "--pooled-fdr", "--seed", 1)
    expected = resample.max_t(values.reshape(12, -1), groups, fdr="pooled", rng=1)
    assert result["statistic"].tolist() == pytest.approx(expected.statistic)
    assert result["pvalue_fdr"].tolist() == pytest.approx(expected.pvalue_fdr)


@pytest.mark.parametrize("threshold", [None, 3])
@pytest.mark.parametrize("source", ["grid", "values", "pairs", "bare pairs", "array"])
def test_clusters_from_files(run, tmp_path, monkeypatch, images, source, threshold):
    monkeypatch.chdir(tmp_path)
    pairs = "u,v\nv,w\nx,y\ny,z\nu,x\nv,y\nw,z\n"
    (tmp_path / "pairs.csv").write_text("from,to\n" * (source == "pairs") + pairs)
    layouts = {"grid": "--grid 2x3", "values": "--values a.npy"}
    inputs = f"a.csv --group arm {layouts.get(source, '--neighbours pairs.csv')}"
    test = "--tfce" if threshold is None else f"--cluster-mass {threshold}"
    outputs = "--out out.csv --out-clusters clusters.csv --seed 1 --resamples 999"
    status, _, err = run(
        *f"permute {'a.npy' if source == 'array' else inputs} {test} {outputs}".split()
    )
    assert status == 0, err
    groups = None if source == "array" else images[1]
    expected = resample.cluster_test(images[0], groups, threshold=threshold, rng=1)
    assert pd.read_csv("out.csv")["pvalue"].tolist() == pytest.approx(expected.pvalue.ravel())
    assert pd.read_csv("clusters.csv")["size"].tolist() == expected.clusters["size"].tolist()


def test_max_t_takes_the_cells_of_an_array_in_order(table, tmp_path, images):
    result, _ = table("permute", tmp_path / "a.npy")
    assert result["statistic"].tolist() == pytest.approx(
        stats.ttest_1samp(images[0], 0).statistic.ravel()
    )
