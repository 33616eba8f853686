import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gpustat import datasets, kalman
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


@pytest.mark.filterwarnings("always::gpustat.ConvergenceWarning")
def test_the_default_is_auto_with_the_calendars_season(run, airline, tmp_path):
    status, text, errors = run("kalman", airline, "--out", tmp_path / "out")
    assert (status, "Models: Auto(12)" in text, "'gaps'" in errors) == (0, True, True)
    forecast = kalman.fit(kalman.Auto(12), np.log(datasets.airline())).forecast(12)
    assert_allclose(pd.read_csv(tmp_path / "out/forecasts.csv")["mean"][:12], forecast.mean[:, 0])
    assert "mean_seasonal" in pd.read_csv(tmp_path / "out/components.csv")


@pytest.mark.filterwarnings("ignore::gpustat.ConvergenceWarning")
@pytest.mark.parametrize(
    ("step", "rows", "period"), [("15min", 9, 96), ("h", 9, 24), ("s", 9, 1), ("D", 4, 7)]
)
def test_a_short_or_fine_calendar_has_its_season(run, tmp_path, step, rows, period):
    dates = pd.date_range("2024-01-01", periods=rows, freq=step, name="date")
    pd.Series(np.arange(rows) % 3 + 1, dates, name="y").to_csv(data := tmp_path / "y.csv")
    assert f"Models: Theta({period})" in run("kalman", data, "--model", "theta")[1]


@pytest.mark.parametrize(
    ("options", "specification"),
    [
        (["--model", "theta", "--period", 6], kalman.Theta(6)),
        (["--ets", "A,Ad,A"], kalman.ETS("A", "Ad", "A", 12)),
        (["--model", "auto-ets", "--box-cox", "auto"], kalman.BoxCox(kalman.AutoETS(12))),
        (["--arima", "0,1,1", "--box-cox", 0], kalman.BoxCox(kalman.ARIMA((0, 1, 1)), 0)),
    ],
    ids=str,
)
def test_options_name_models_and_cross_validate_them(run, tmp_path, options, specification):
    (y := datasets.airline()).to_csv(data := tmp_path / "y.csv")
    status, text, _ = run("kalman", data, *options, "--steps", 4, "--windows", 2, "--out", tmp_path)
    period = 6 if "--period" in options else 12
    assert (status, f"MASE at lag {period}" in text) == (0, True)
    tables = {name: pd.read_csv(tmp_path / f"{name}.csv") for name in ("forecasts", "scores")}
    assert_allclose(
        tables["forecasts"]["mean"], kalman.fit(specification, y).forecast(4).mean[:, 0]
    )
    scores = kalman.cross_validate(specification, y, steps=4, windows=2, period=period)
    assert_allclose(tables["scores"]["mase"], scores.mase)
    assert pd.read_csv(tmp_path / "validation.csv")["cutoff"].iloc[-1] == "1960-08-01"


@pytest.mark.parametrize("layout", ["wide", "undated", "long"])
def test_regressors_and_their_future_come_from_the_table(run, tmp_path, layout):
    price, noise = np.random.default_rng(1).normal(size=(2, 33))
    sold = np.where(np.arange(33) < 30, 10 - 3 * price + 0.01 * noise, np.nan)
    table = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=33), "y": sold, "Price": price}
    )
    if layout == "long":
        table = pd.concat([table.assign(id="a"), table[5:].assign(id="b", Price=-price[5:])])
    table.drop(columns=["day"] * (layout == "undated")).to_csv(tmp_path / "y.csv", index=False)
    options = (
        tmp_path / "y.csv",
        "--regressor",
        "price",
        "--arima",
        "0,0,0",
        "--out",
        tmp_path / "o",
    )
    assert run("kalman", *options, "--steps", 3, "--windows", 2)[0] == 0
    forecasts = pd.read_csv(tmp_path / "o/forecasts.csv")["mean"]
    assert_allclose(forecasts, np.tile(10 - 3 * price[30:], 1 + (layout == "long")), atol=0.02)
    status, _, errors = run("kalman", *options, "--steps", 4)
    assert (status, "the table has 3 such rows" in errors) == (2, True)


def test_each_series_is_forecast_from_its_own_end(run, tmp_path):
    days = pd.bdate_range("2021-01-04", periods=60)
    walk = pd.Series(np.random.default_rng(0).normal(size=60).cumsum(), days)
    table = pd.concat({"a": walk, "b": walk[:40]}, names=["shop", "when"]).rename("sold")
    table.to_frame().assign(price=1).to_csv(tmp_path / "y.csv")
    columns = "--series", "shop", "--time", "when", "--values", "sold", "--model", "theta"
    status, text, _ = run("kalman", tmp_path / "y.csv", *columns, "--out", tmp_path / "out")
    assert (status, "Theta(5)" in text) == (0, True)
    forecasts = pd.read_csv(tmp_path / "out" / "forecasts.csv").groupby("series")["when"].first()
    assert forecasts.tolist() == ["2021-03-29", "2021-03-01"]


@pytest.mark.parametrize(
    "options",
    [
        ["--arima", "1,1"],
        ["--seasonal", "x"],
        ["--seasonal", "1"],
        ["--value", "nothing"],
        ["--ets", "A,N"],
        ["--ets", "A,N,A", "--period", "1"],
        ["--model", "theta", "--arima", "0,1,0"],
        ["--box-cox", "log"],
        ["--regressor", "nothing"],
    ],
)
def test_bad_options_give_one_line(run, airline, options):
    status, text, errors = run("kalman", airline, *options)
    assert (status, text, errors.count("\n")) == (2, "", 1)
