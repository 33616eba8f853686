"""The command `mixed` reads formulas and codes for missing values as `Model` does."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose


def test_keywords_are_names_and_a_caret_is_a_power(run, tmp_path):
    age, kind = np.arange(20.0, 40), np.arange(20) % 2
    crop = np.exp(1 + 0.5 * kind + 0.001 * age**2)
    pd.DataFrame({"yield": crop, "class": kind, "age": age}).to_csv(tmp_path / "d.csv", index=False)
    given = "--variance", "residual=1", "--out", tmp_path / "out"
    run("mixed", "log(yield) ~ C(class) + I(age^2)", tmp_path / "d.csv", *given)
    assert_allclose(pd.read_csv(tmp_path / "out/fixed.csv")["estimate"], [1, 0.5, 0.001], 1e-5)


def test_a_code_is_missing_or_real_as_the_option_says(run, tmp_path):
    (tmp_path / "d.csv").write_text("y\n1\n2\n6\n-999\n")
    for code, mean in ("-999", 3), ("nan", -247.5):
        given = "--variance", "residual=1", "--missing", code, "--out", tmp_path / code
        run("mixed", "y ~ 1", tmp_path / "d.csv", *given)
        assert_allclose(pd.read_csv(tmp_path / code / "fixed.csv")["estimate"], mean)
