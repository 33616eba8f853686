import re

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat.mixed import Model
from tests.mixed.cases import TITS
from tests.support import case, expected

FOLDER = case("mixed/bluetit_animal")
FILES = FOLDER / "data.csv", "--pedigree", FOLDER / "pedigree.csv"


def test_reml_from_files_to_ranked_animals(run, tmp_path):
    status, out, _ = run("mixed", TITS, *FILES, "--out", tmp_path / "new")
    assert status == 0
    for text in (
        "1,040 animals",
        "828 records",
        "0.44138",
        "0.0943162",
        "-1039.278040",
        "tarsus: 0.5140",
    ):
        assert text in out
    answer = expected("mixed/bluetit_animal")["dense"]["random"]["animal"]
    table = pd.read_csv(tmp_path / "new/random.csv", index_col="id").query("term == 'A(animal)'")
    assert table["estimate"].is_monotonic_decreasing
    assert_allclose(
        table.loc[answer["ids"], ["estimate", "pev"]].T, [answer["blup"], answer["pev"]], atol=1e-6
    )
    assert_allclose(table["reliability"], 1 - table["pev"] / 0.4413801, atol=1e-6)
    assert pd.read_csv(tmp_path / "new/fixed.csv")["effect"][1] == "sex[T.Male]"
    assert len(pd.read_csv(tmp_path / "new/variances.csv")) == 3


def test_all_variances_given_is_blup_and_some_are_held(run):
    formulas, genetic = (
        "tarsus ~ sex + (1 | A(animal)); back ~ (1 | A(animal))",
        "A(animal)=0.5,0.1;0.1,0.25",
    )
    held = run("mixed", formulas, *FILES, "--variance", genetic)[1]
    assert re.search(r"REML of.*tarsus, back +0.1 +NaN", held, re.DOTALL)
    assert (
        "BLUP of"
        in run("mixed", formulas, *FILES, "--variance", genetic, "--variance", "residual=1,0;0,1")[
            1
        ]
    )


def test_ids_stay_as_the_user_wrote_them_and_stay_text(run, tmp_path):
    (tmp_path / "data.csv").write_text("ID;Herd;Y\n007;2;1,5\n7;10;2,5\n=1+1;2;0\n8;10;4\n")
    (tmp_path / "parents.txt").write_text("007 0 0\n7 0 0\n=1+1 7 007\n8 0 0\n")
    given = "--variance", "A(id)=1", "--variance", "residual=1", "--missing", 0, "--out", tmp_path
    status, out, _ = run(
        "mixed",
        "y ~ C(herd) + (1 | A(id))",
        tmp_path / "data.csv",
        "--pedigree",
        tmp_path / "parents.txt",
        *given,
    )
    assert status == 0
    assert "3 records of 4 rows" in out
    assert "C(herd)[T.10]" in out
    assert set(pd.read_csv(tmp_path / "random.csv", dtype=str)["id"]) == {"007", "7", "'=1+1", "8"}


@pytest.mark.filterwarnings("default::gpustat.ConvergenceWarning")
def test_gibbs_stops_short_and_goes_on_from_its_checkpoint(run, tmp_path):
    args = "mixed", "tarsus ~ sex + (1 | fosternest)", FILES[0], "--method", "gibbs"
    args += "--burn-in", 20, "--prior", "fosternest=0.1", 3, "--checkpoint", tmp_path / "run"
    status, out, err = run(*args, "--samples", 8)
    assert status == 1
    assert "have not converged" in err
    assert "Prior of fosternest: InverseWishart(0.1, df=3)" in out
    assert (
        run(*args, "--samples", 300, "--out", tmp_path, "--plot", tmp_path / "traces.png")[0] == 0
    )
    samples = pd.read_csv(tmp_path / "samples.csv")
    summary = pd.read_csv(tmp_path / "summary.csv", index_col="quantity")
    assert len(samples) == 1200
    assert_allclose(samples.mean()[summary.index], summary["mean"], atol=1e-8)
    nests = pd.read_csv(tmp_path / "random.csv")
    assert_allclose(nests["high"] - nests["estimate"], 1.96 * nests["pev"] ** 0.5, 1e-4)
    assert (tmp_path / "traces.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("default::gpustat.ConvergenceWarning")
def test_a_threshold_trait_gets_its_mode_or_else_gibbs(run, tmp_path):
    (tmp_path / "ease.csv").write_text("ease,sire\n" + "1,a\n1,b\n2,a\n3,b\n" * 5)
    args = "mixed", "ease ~ (1 | sire)", tmp_path / "ease.csv", "--family", "threshold"
    status, out, _ = run(*args, "--variance", "sire=0", "--out", tmp_path)
    assert status == 0
    assert "Posterior mode of" in out
    # Half are in the first category, and three quarters in the first two.
    assert_allclose(
        pd.read_csv(tmp_path / "thresholds.csv")["threshold"], [0, 0.6744898], atol=1e-7
    )
    assert re.search(
        r"Gibbs sampling.*threshold\[2\|3\]",
        run(*args, "--samples", 8, "--burn-in", 4)[1],
        re.DOTALL,
    )


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((TITS, FILES[0]), "--pedigree"),
        (("wing ~ sex", *FILES), "one column 'wing'"),
        (("tarsus ~ log(back)", *FILES), "line 3"),
        ((TITS, *FILES, "--variance", "residual"), "must read like"),
        ((TITS, *FILES, "--variance", "nest=1"), "no variance 'nest'; its own are 'A"),
        ((TITS, *FILES, "--chains", 2), "need --method gibbs"),
        ((TITS, *FILES, "--family", "threshold"), "2 to 30 categories"),
        ((TITS, "absent.csv"), "does not exist"),
    ],
)
def test_bad_input_is_one_line(run, args, message):
    status, _, err = run("mixed", *args)
    assert status == 2
    assert re.fullmatch(f"error: .*{message}.*\n", err)


def test_wheat_from_plink_files_to_a_manhattan_plot(run, tmp_path):
    folder, answers = case("mixed/wheat_gblup"), expected("mixed/wheat_gblup")["dense"]["env1"]
    files = folder / "data.csv", "--genotypes", folder / "geno", "--predict", folder / "geno.bed"
    more = "--scan", "--cross-validate", 3, "--plot", tmp_path / "scan.png", "--out", tmp_path
    status, out, _ = run("mixed", "env1 ~ (1 | G(id))", *files, *more)
    assert status == 0
    for text in ("1,279 markers", "0.301483", "env1: 0.527", "predictive_ability", "genome-wide"):
        assert text in out
    line = answers["random"]["line"]
    for name, column in (("random", "estimate"), ("predictions", "Intercept")):
        table = pd.read_csv(tmp_path / f"{name}.csv", dtype={"id": str}).set_index("id")
        assert_allclose(table.loc[line["ids"], column], line["blup"], atol=1e-6)
    lengths = [
        len(pd.read_csv(tmp_path / f"{name}.csv")) for name in ("markers", "scan", "validation")
    ]
    assert lengths == [1279, 1279, 599]
    assert (tmp_path / "scan.png").read_bytes().startswith(b"\x89PNG")


def test_single_step(run, tmp_path):
    folder = case("mixed/mrode_single_step")
    args = (
        "mixed",
        "dyd ~ (1 | H(animal))",
        folder / "data.csv",
        "--pedigree",
        folder / "pedigree.csv",
    )
    status, _, err = run(*args)
    assert (status, "--genotypes FILE" in err) == (2, True)
    args += "--genotypes", folder / "genotypes.csv", "--out", tmp_path, "--no-pev"
    args += "--variance", "H(animal)=35.241", "--variance", "residual=245"
    assert run(*args)[0] == 0
    table = pd.read_csv(tmp_path / "random.csv").sort_values("id")
    assert_allclose(
        table["estimate"], expected("mixed/mrode_single_step")["dense"]["animal"], atol=1e-6
    )
    assert "pev" not in table
    assert "dropped" in run(*args, "--maf", 0.2)[1]
    assert set(pd.read_csv(tmp_path / "dropped.csv")["kind"]) == {"marker"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--prior", "nest=1", 4], "no variance 'nest'"),
        (["--variance", "0.4"], "must read like herd=0.5"),
        (["--memory", "1kB"], "memory budget"),
    ],
)
def test_mistakes_are_told_in_the_terms_of_the_command(run, options, message):
    status, _, err = run("mixed", TITS, *FILES, *options)
    assert status == 2
    assert message in err


@pytest.mark.filterwarnings("default::gpustat.DataWarning")
def test_a_pedigree_that_no_term_uses_gets_a_warning(run):
    assert "no term uses --pedigree" in run("mixed", "tarsus ~ (1 | dam)", *FILES)[2]


def test_results_never_replace_an_input(run, tmp_path):
    (path := tmp_path / "samples.csv").write_bytes(FILES[0].read_bytes())
    status, _, err = run(
        "mixed", "tarsus ~ (1 | dam)", path, "--method", "gibbs", "--out", tmp_path
    )
    assert status == 2
    assert "would overwrite" in err
    assert path.read_bytes() == FILES[0].read_bytes()


def test_records_and_pedigree_from_the_sheets_of_one_workbook(run, tmp_path):
    with pd.ExcelWriter(book := tmp_path / "birds.xlsx") as writer:
        for name in "data", "pedigree":
            pd.read_csv(FOLDER / f"{name}.csv").to_excel(writer, sheet_name=name, index=False)
    sheets = "--sheet", "data", "--pedigree", book, "--pedigree-sheet", "pedigree"
    assert run("mixed", TITS, book, *sheets) == run("mixed", TITS, *FILES)


def test_a_constant_in_the_formula_is_bad_input(run):
    status, _, err = run("mixed", "tarsus ~ sex + log(1) + (1 | A(animal))", *FILES)
    assert (status, "cannot evaluate" in err) == (2, True)


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("column", "line"),
    [
        ("Sire", "Heritability of y: 0.4000"),
        ("bull", "Share of A(bull) in the variance of y: 0.1000; if these animals are the parents"),
    ],
)
def test_a_sires_share_is_not_called_heritability(run, saved, column, line):
    data = saved("y.csv", f"{column},y\n1,1\n1,2\n2,4\n")
    pedigree = saved("p.csv", "a,b,c\n1,9999,9999\n2,9999,9999\n")
    args = f"y ~ (1 | A({column}))", data, "--pedigree", pedigree, "--pedigree-columns", *"abc"
    args += "--variance", f"A({column})=1", "--variance", "residual=9"
    assert "--unknown-parent" in run("mixed", *args)[2]
    assert line in run("mixed", *args, "--unknown-parent", 9999)[1]


@pytest.mark.filterwarnings("default::gpustat.DataWarning")
def test_records_without_genotypes_and_ids_within_families(run, saved):
    rows = "A 1 0 0 1 -9 0\nB 1 0 0 1 -9 1\nB 2 0 0 1 -9 2\n"
    raw = saved("g.raw", "FID IID PAT MAT SEX PHENOTYPE rs1_A\n" + rows)
    data = saved("y.csv", "id,y\nA_1,1\nB_1,3\nB_2,4\nC_1,9\n")
    args = "mixed", "y ~ (1 | G(id))", data, "--genotypes", raw
    args += "--variance", "G(id)=1", "--variance", "residual=1"
    assert "--family-ids" in run(*args)[2]
    args += ("--family-ids",)
    assert "--ungenotyped drop" in run(*args)[2]
    assert "4 records of 4 rows" in run(*args, "--ungenotyped", "unrelated")[1]
    status, out, _ = run(*args, "--ungenotyped", "drop", "--scan", "--resamples", 0)
    assert (status, "3 records of 4 rows" in out, "threshold" in out) == (0, True, False)


def test_a_second_run_leaves_none_of_the_first_runs_tables(run, saved, tmp_path):
    args = "mixed", "y ~ (1 | g)", saved("y.csv", "g,y\n" + "a,1\na,2\nb,2\nb,3\n" * 3)
    args += "--variance", "g=1", "--out", tmp_path / "out"
    run(*args, "--family", "threshold")
    assert (tmp_path / "out/thresholds.csv").exists()
    assert run(*args)[0] == 0
    assert not (tmp_path / "out/thresholds.csv").exists()


def test_tests_means_and_residuals_are_written(run, tmp_path):
    answers = expected("mixed/lmertest_designs")["crossed"]
    args = answers["formula"], case("mixed/lmertest_designs") / "data.csv", "--out", tmp_path
    options = "--df", "kenward-roger", "--means", "A", "--diagnostics", "--plot", tmp_path / "d.png"
    status, out, _ = run("mixed", *args, *options)
    assert (status, "a1 - a2" in out, "BIC" in out) == (0, True, True)

    def read(name):
        return pd.read_csv(tmp_path / f"{name}.csv", index_col=0)

    tables = answers["kenward-roger"]
    assert_allclose(read("fixed").iloc[:, :5], tables["tests"], 1e-3)
    assert_allclose(read("anova"), tables["type 3"], 1e-3)
    assert_allclose(read("means"), tables["means A"], 1e-3)
    assert_allclose(read("pairs")["pvalue"], [row[-1] for row in tables["pairs A"]], 1e-3)
    assert_allclose(read("criteria").reset_index(), [answers["criteria"]], 1e-6)
    assert_allclose(read("residuals")["fitted"][:5], answers["fitted"], 1e-4)
    assert (tmp_path / "d.png").exists()
    assert run("mixed", *args, "--anova", 0, "--no-residuals")[0] == 0
    assert {path.stem for path in tmp_path.glob("*.csv")} == {
        "variances",
        "fixed",
        "random",
        "criteria",
    }
    assert "need BLUP or REML" in run("mixed", *args, "--means", "A", "--method", "gibbs")[2]


@pytest.mark.filterwarnings("default::gpustat.DataWarning")
def test_incomplete_rows_are_dropped_on_request_and_intervals_are_written(run, tmp_path):
    data = pd.read_csv(case("mixed/lmertest_designs") / "data.csv")
    data.assign(x=data["x"].mask(data.index == 1)).to_csv(tmp_path / "data.csv", index=False)
    args = "mixed", "y ~ x + (1 | g)", tmp_path / "data.csv", "--out", tmp_path / "out"
    assert "x is missing" in run(*args)[2]
    fit = Model(args[1], data.drop(1)).reml()
    assert "139 records of 140 rows" in run(*args, "--drop-incomplete", "--intervals", "profile")[1]
    assert_allclose(pd.read_csv(tmp_path / "out/intervals.csv").iloc[:, 3:], fit.intervals(), 1e-4)
    assert pd.read_csv(tmp_path / "out/residuals.csv").iloc[:2, 1].diff().iloc[1] == 2
