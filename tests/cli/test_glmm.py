import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support import case, expected

DATA, ANSWERS = case("mixed/glmmtmb_designs") / "data.csv", expected("mixed/glmmtmb_designs")


@pytest.mark.parametrize("name", ["slopes", "cloglog", "quadrature", "weights", "no_random_term"])
def test_a_glmm_from_a_file_to_tables(run, tmp_path, name):
    answer = ANSWERS[name]
    options = ["--family", answer["family"], "--link", answer["link"], "--out", tmp_path]
    options += ["--nodes", answer["nodes"][0], *["--weights", "w"] * bool(answer["weights"])]
    status, out, _ = run("mixed", answer["formula"], DATA, *options)
    assert status == 0
    assert "Analysis of variance" in out
    fixed, family = (pd.read_csv(tmp_path / f"{table}.csv") for table in ("fixed", "family"))
    assert_allclose(fixed[["estimate", "se"]].T, [answer["fixed"], answer["se"]], atol=2e-4)
    assert_allclose(family.get("theta", 1), answer["theta"], rtol=1e-4)
    assert len(pd.read_csv(tmp_path / "residuals.csv")) == 300


def test_labels_as_the_trait_and_given_variances(run, tmp_path):
    data = pd.read_csv(DATA)
    data.assign(yes=data["yes"].map({0: "N", 1: "Y"})).to_csv(tmp_path / "data.csv", index=False)
    arguments = "mixed", "yes ~ x + (1 | g)", tmp_path / "data.csv", "--family", "binomial"
    assert "chance of 'Y', by Laplace" in run(*arguments)[1]
    assert "Posterior mode of" in run(*arguments, "--variance", "g=0.5")[1]
    arguments = "mixed", "spread ~ (1 | g)", DATA, "--family", "negative_binomial"
    assert "ML of" in run(*arguments, "--variance", "g=0.5")[1]
    assert "Posterior mode of" in run(*arguments, "--variance", "g=0.5", "--theta", 2)[1]
