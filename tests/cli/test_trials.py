import pandas as pd
from numpy.testing import assert_allclose

from gpustat.mixed import AR1, Model
from tests.oracles.trials import trial_series


def test_a_trial_series_from_a_file(run, tmp_path):
    plots, formula = trial_series(3), "y ~ site + fa(0 + site | line, 1) + (1 | site:row)"
    plots.to_csv(tmp_path / "plots.csv", index=False)
    options = "--ar1", "row,column", "--ar1-by", "site", "--residual-by", "site"
    options += "--line-means", "line", "--out", tmp_path / "out"
    status, out, _ = run("mixed", formula, tmp_path / "plots.csv", *options)
    fit = Model(formula, plots, residual=AR1("row", "column", by="site"), residual_by="site").reml()
    assert status == 0
    assert "Autocorrelation" in out

    def table(name):
        return pd.read_csv(tmp_path / "out" / f"{name}.csv")

    assert_allclose(table("autocorrelation")["estimate"], fit.autocorrelation, 1e-4)
    assert_allclose(table("loadings")["factor 1"], fit.loadings["line"]["factor 1"], 1e-4)
    assert_allclose(table("line_means")["standard"], fit.line_mean_heritability("line"), 1e-4)
