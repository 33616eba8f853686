import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import datasets
from tests.support import expected


@pytest.fixture
def airline(tmp_path):
    passengers = np.log(datasets.airline())
    table = pd.concat({"=all": passengers, "gaps": passengers.drop(passengers.index[50:53])})
    table.rename_axis(["route", "month"]).to_csv(tmp_path / "airline.csv")
    return tmp_path / "airline.csv"


def test_a_long_table_to_files(run, airline, tmp_path):
    out, picture = tmp_path / "out", tmp_path / "first.png"
    status, text, _ = run(
        "kalman", airline, "--arima", "0,1,1,0,1,1,12", "--out", out, "--plot", picture
    )
    assert status == 0
    assert "2 series of 144 steps, 1949-01-01 to 1960-12-01; 3 values missing" in text
    answers, parameters = expected("kalman/airline_sarima"), pd.read_csv(out / "parameters.csv")
    assert parameters["series"].tolist() == ["'=all", "gaps"]
    assert_allclose(parameters.loc[0, "ma1"], answers["mle"]["params"]["ma1"], 1e-4)
    forecasts = pd.read_csv(out / "forecasts.csv")
    assert forecasts["month"][[0, 23]].tolist() == ["1961-01-01", "1961-12-01"]
    assert_allclose(forecasts["mean"][:12], np.ravel(answers["forecast_mean"]), 1e-5)
    filled = pd.read_csv(out / "components.csv").query("series == 'gaps'")
    assert_allclose(filled["mean_signal"], np.log(datasets.airline()), atol=0.1)
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_with_no_options_it_says_what_it_chose(run, airline):
    status, text, _ = run("kalman", airline)
    assert status == 0
    assert "Models: Structural(level); Structural(linear); Structural(level, seasonal 12)" in text
    assert text.split("Parameters")[1].count("Structural(linear, seasonal 12)") == 2


def test_each_series_is_forecast_from_its_own_end(run, tmp_path):
    days = pd.bdate_range("2021-01-04", periods=60)
    walk = pd.Series(np.random.default_rng(0).normal(size=60).cumsum(), days)
    table = pd.concat({"a": walk, "b": walk[:40]}, names=["shop", "when"]).rename("sold")
    table.to_frame().assign(price=1).to_csv(tmp_path / "y.csv")
    columns = "--series", "shop", "--time", "when", "--values", "sold"
    status, text, _ = run("kalman", tmp_path / "y.csv", *columns, "--out", tmp_path / "out")
    assert (status, "seasonal 5" in text) == (0, True)
    forecasts = pd.read_csv(tmp_path / "out" / "forecasts.csv").groupby("series")["when"].first()
    assert forecasts.tolist() == ["2021-03-29", "2021-03-01"]


@pytest.mark.parametrize(
    "options",
    [["--arima", "1,1"], ["--seasonal", "x"], ["--seasonal", "1"], ["--value", "nothing"]],
)
def test_bad_options_give_one_line(run, airline, options):
    status, text, errors = run("kalman", airline, *options)
    assert (status, text, errors.count("\n")) == (2, "", 1)
