"""Labelled series give the answers of the plain arrays that they stand for."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import InputError, config, kalman

LEVEL = kalman.StateSpace(transition=1, design=1, state_cov=1.0, obs_cov=2.0)
MONTHS = pd.date_range("2020-01-01", periods=48, freq="MS")
FRIDAYS = pd.date_range("2021-01-01", periods=48, freq="7D")
WALKS = 50 + np.random.default_rng(1).normal(size=(3, 48)).cumsum(axis=1)
LONG = {"series": "shop", "time": "ds", "values": "y"}


def next_value(values):
    """The mean and variance of the next observation under LEVEL, by the textbook filter."""
    mean, variance = values[0], 2.0
    for value in values[1:]:
        variance += 1
        if not np.isnan(value):
            gain = variance / (variance + 2)
            mean, variance = mean + gain * (value - mean), variance * (1 - gain)
    return mean, variance + 3


def first_row(forecast, series=None):
    table = forecast.to_frame()
    return (table if series is None else table.loc[series]).iloc[0]


def assert_next(row, time, values):
    assert row.name == time
    assert_allclose(row[["mean", "var"]], next_value(values))


def shops():
    """Three series that start and end at different months. The second has a hole."""
    parts = {"a": slice(40), "b": slice(6, 30), "c": slice(10, 44)}
    series = {
        k: pd.Series(y, MONTHS)[rows] for (k, rows), y in zip(parts.items(), WALKS, strict=True)
    }
    series["b"] = series["b"].mask(MONTHS[6:30] == MONTHS[20])
    return series


def long_frame(series):
    frame = pd.concat(series, names=["shop", "ds"]).dropna().rename("y").reset_index()
    return frame.sample(frac=1, random_state=0)


BERLIN = {"periods": 48, "tz": "Europe/Berlin"}
SIX_HOURS = pd.date_range("2021-03-20", periods=48, freq="6h")
OPEN = pd.date_range("2021-03-01 09:00", periods=400, freq="h")
SHOP = pd.date_range("2021-03-01", periods=800, freq="h")
SHOP = SHOP[(SHOP.hour >= 9) & (SHOP.hour < 13) & (SHOP.day_of_week < 5)]
INDEXES = {
    "months": MONTHS,
    "month ends": pd.date_range("2020-01-31", periods=48, freq="ME"),
    "mid-months": MONTHS + pd.Timedelta(days=14),
    "last business days": pd.date_range("2020-01-31", periods=48, freq="BME"),
    "third Fridays": pd.date_range("2020-01-01", periods=48, freq="WOM-3FRI"),
    "half months": pd.date_range("2020-01-01", periods=48, freq="SMS"),
    "quarters": pd.period_range("2001Q1", periods=48, freq="Q"),
    "weekly periods": pd.period_range("2021-01-04", periods=48, freq="W"),
    "Fridays": FRIDAYS,
    "business days": pd.bdate_range("2021-01-04", periods=48),
    "six days a week": pd.bdate_range("2021-01-04", periods=48, freq="C", weekmask="1111110"),
    "opening hours": OPEN[(OPEN.hour >= 9) & (OPEN.hour < 13) & (OPEN.day_of_week < 5)][:48],
    "opening hours in summer time": SHOP.tz_localize("America/New_York")[20:68],
    "ten days": MONTHS.repeat(3)[:48] + pd.to_timedelta([0, 10, 20] * 16, "D"),
    "days in summer time": pd.date_range("2021-03-10", freq="D", **BERLIN),
    "hours in autumn": pd.date_range("2021-10-30", freq="h", **BERLIN),
    "six hours by the clock": SIX_HOURS.tz_localize("Europe/Berlin"),
    "six hours in UTC": pd.date_range("2021-03-20", freq="6h", **BERLIN),
    "years": pd.Index(np.arange(1950, 1998)),
    "named steps": pd.Index(np.arange(0, 240, 5), name="t"),
    "quarters as fractions": pd.Index(1990 + np.arange(48) / 4),
    "durations": pd.timedelta_range(0, periods=48, freq="15min"),
}
SPELLED = {
    "date objects": pd.Index(MONTHS.date),
    "text": MONTHS.strftime("%d %b %Y"),
    "codes": MONTHS.strftime("%Y%m").astype(int),
    "categories": pd.CategoricalIndex(MONTHS.strftime("%b %Y")),
    "grouped": pd.MultiIndex.from_arrays([MONTHS.year, MONTHS.month], names=["ds", "ds"]),
    "Arrow dates": MONTHS.astype("date32[pyarrow]"),
    "year and month": pd.MultiIndex.from_arrays([MONTHS.year, MONTHS.month], names=["Yr", "month"]),
}


@pytest.mark.parametrize("kind", INDEXES | SPELLED)
def test_any_index_is_sorted_and_its_holes_are_missing_values(kind):
    index, times = (INDEXES | SPELLED)[kind], INDEXES.get(kind, MONTHS)
    values = np.where(np.isin(np.arange(47), [3, 41, 42]), np.nan, WALKS[0, :47])
    y = pd.Series(values, index[:47])
    for given in y, y.dropna(), y.dropna()[::-1], y.dropna().sample(frac=1, random_state=0):
        assert_next(first_row(kalman.forecast(LEVEL, given)), times[47], values)
    state = pickle.loads(pickle.dumps(kalman.filter(LEVEL, y.iloc[:41].dropna()).state))
    assert_next(first_row(kalman.forecast(LEVEL, y.iloc[43:], state=state)), times[47], values)
    with pytest.raises(InputError, match="already passed"):
        kalman.loglik(LEVEL, y.iloc[40:], state=state)
    with pytest.raises(InputError, match="two rows for"):
        kalman.loglik(LEVEL, pd.concat([y, y.iloc[5:6]]))


@pytest.mark.parametrize(
    "call",
    [
        lambda y, **columns: kalman.filter(LEVEL, y, **columns),
        lambda y, **columns: kalman.smooth(LEVEL, y, **columns),
        lambda y, **columns: kalman.sample_states(LEVEL, y, 2, rng=1, **columns),
        lambda y, **columns: kalman.james_stein(LEVEL, y, **columns),
        lambda y, **columns: kalman.fit(kalman.Structural(), y, **columns).components(),
    ],
)
def test_every_entry_point_shares_the_calendar(call):
    series = shops()
    result = call(long_frame(series).sort_values("shop", kind="stable"), **LONG)
    table, plain = result.to_frame(), call([y.to_numpy() for y in series.values()]).to_frame()
    for number, (name, y) in enumerate(series.items()):
        assert list(table.loc[name].index.get_level_values("ds").unique()) == list(y.index)
        rows = plain.loc[number]
        assert_allclose(table.loc[name], rows[rows.index.get_level_values("time") < len(y)])
    assert "3 series" in repr(result)


def test_moved_and_jittered_dates_keep_their_steps():
    holidays = pd.to_timedelta(np.isin(np.arange(48), [0, 13, 47]) * -1, "D")
    y = pd.Series(WALKS[0], FRIDAYS + holidays)
    assert_next(first_row(kalman.forecast(LEVEL, y)), FRIDAYS[-1] + FRIDAYS.freq, WALKS[0])
    assert kalman.smooth(LEVEL, y).to_frame().index.equals(y.index)
    seconds = pd.to_timedelta(np.random.default_rng(0).integers(-90, 90, 48), "s")
    readings = pd.Series(WALKS[0], SIX_HOURS + seconds)
    assert kalman.loglik(LEVEL, readings) == kalman.loglik(LEVEL, WALKS[0])
    stray = pd.concat([y, pd.Series(1.0, [FRIDAYS[20] + pd.Timedelta(days=3)])])
    with pytest.raises(InputError, match="2021-05-21 by 2021-05-24"):
        kalman.loglik(LEVEL, stray)


@pytest.mark.parametrize(("days", "count"), [(16, 23), (7, 52)])
def test_steps_that_start_afresh_each_year(days, count):
    years = pd.date_range("2018", periods=5, freq="YS").repeat(count)
    index = (years + pd.to_timedelta(np.tile(days * np.arange(count), 5), "D"))[2:]
    values = np.resize(WALKS, 4 * count - 2)
    ahead = kalman.forecast(LEVEL, pd.Series(values, index[: len(values)]))
    assert_next(first_row(ahead), pd.Timestamp("2022"), values)


def test_business_hours_keep_to_the_local_clock():
    hours = pd.date_range("2021-03-23", periods=49, freq="bh", tz="Europe/Berlin")
    ahead = kalman.forecast(LEVEL, pd.Series(WALKS[0], hours[:48]))
    assert_next(first_row(ahead), hours[48], WALKS[0])


@pytest.mark.parametrize(("kind", "seen"), [("business days", 5), ("opening hours", 4)])
def test_a_young_state_learns_of_weekends_and_nights(kind, seen):
    y = pd.Series(WALKS[0], pd.DatetimeIndex(INDEXES[kind].tolist()))
    state = kalman.filter(LEVEL, y[:seen]).state
    assert_allclose(kalman.loglik(LEVEL, y[seen:], state=state), kalman.loglik(LEVEL, WALKS[0]))


def test_a_state_that_has_seen_weekends_counts_an_absent_one():
    y = pd.Series(WALKS[0, :19], pd.date_range("2021-03-01", periods=19))
    y.iloc[12:14], state = np.nan, None
    for part in y[:7], y[7:12]:
        state = kalman.filter(LEVEL, part, state=state).state
    assert_allclose(kalman.loglik(LEVEL, y[14:], state=state), kalman.loglik(LEVEL, y.to_numpy()))


def test_row_numbers_are_not_times():
    shuffled = pd.Series(WALKS[0], np.random.default_rng(0).permutation(200)[:48])
    assert kalman.loglik(LEVEL, shuffled) == kalman.loglik(LEVEL, WALKS[0])
    winter = pd.Series(WALKS[0, :6], pd.Index([10, 11, 12, 1, 2, 3], name="month"))
    assert kalman.loglik(LEVEL, winter) == kalman.loglik(LEVEL, WALKS[0, :6])
    y = pd.Series(WALKS[0])
    state = kalman.filter(LEVEL, y[:30]).state
    for rest in y[30:], y[30:].reset_index(drop=True):
        assert_allclose(kalman.loglik(LEVEL, rest, state=state), kalman.loglik(LEVEL, y))
    with pytest.raises(InputError, match="starts at 29"):
        kalman.loglik(LEVEL, y[29:], state=state)


def test_a_stream_can_start_with_one_date():
    y, state = pd.Series(WALKS[0], pd.DatetimeIndex(MONTHS.tolist())), None
    for month in range(5):
        state = kalman.filter(LEVEL, y.iloc[[month]], state=state).state
    values = np.where(np.arange(7) == 5, np.nan, WALKS[0, :7])
    assert_next(first_row(kalman.forecast(LEVEL, y.iloc[[6]], state=state)), MONTHS[7], values)
    with pytest.raises(InputError, match="not on the calendar"):
        kalman.loglik(LEVEL, pd.Series(1.0, [pd.Timestamp("2020-06-30")]), state=state)
    with pytest.raises(InputError, match="with a time zone"):
        kalman.loglik(LEVEL, y[10:].tz_localize("UTC"), state=state)


@pytest.mark.parametrize("form", ["wide", "dict", "list", "long", "text", "index"])
def test_each_series_is_forecast_from_its_own_end(form):
    series, frame = shops(), long_frame(shops())
    y, columns = {
        "wide": (pd.DataFrame(series), {}),
        "dict": ({name: y.dropna() for name, y in series.items()}, {}),
        "list": ([y.rename(name)[::-1] for name, y in series.items()], {}),
        "long": (frame.assign(note="x"), LONG),
        "text": (frame.astype({"ds": str, "shop": "category"}), {"series": "shop", "time": "ds"}),
        "index": (frame.set_index(["shop", "ds"])["y"], {"series": "shop"}),
    }[form]
    ahead = kalman.forecast(LEVEL, y, 2, **columns)
    chosen = kalman.fit([kalman.ARIMA((0, 1, 0)), kalman.Structural("constant")], y, **columns)
    for name, one in series.items():
        following = one.index[-1] + MONTHS.freq
        assert_next(first_row(ahead, name), following, one.to_numpy())
        row = first_row(chosen.forecast(2), name)
        assert (row.name, row["mean"]) == (following, pytest.approx(one.iloc[-1]))
    line = chosen.plot("b", steps=2)[0].lines[1]
    assert list(line.get_xdata()) == list(MONTHS[30:32])
    pyplot.close("all")


def test_series_keep_their_own_rhythm():
    quarters = pd.date_range("2020-01-01", periods=21, freq="QS")
    mondays, long_ago = FRIDAYS + pd.Timedelta(days=3), FRIDAYS - pd.Timedelta(weeks=2000)
    for indexes in [MONTHS, quarters], [FRIDAYS, mondays], [FRIDAYS, long_ago]:
        y = [pd.Series(WALKS[0, :20], index[:20]) for index in indexes]
        ahead = kalman.forecast(LEVEL, y)
        for number, index in enumerate(indexes):
            assert_next(first_row(ahead, number), index[20], WALKS[0, :20])
    days = pd.date_range("2020-01-01", periods=48)
    with pytest.raises(InputError, match="not on one regular calendar"):
        kalman.loglik(LEVEL, [pd.Series(WALKS[0], days), pd.Series(WALKS[0, :9], MONTHS[:9])])
    with pytest.raises(InputError, match="periods of M and periods of Q"):
        kalman.loglik(LEVEL, [pd.Series(1.0, days.to_period(unit).unique()) for unit in "MQ"])


def test_dates_past_the_last_possible_one_give_way_to_horizons():
    ahead = kalman.forecast(LEVEL, pd.Series(WALKS[0], MONTHS), 100_000).to_frame()
    assert (ahead.index.name, ahead.index[-1]) == ("horizon", 100_000)


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f,
        lambda f: f.set_index("ds"),
        lambda f: f.set_index(["shop", "ds"]),
        lambda f: f.set_index(["shop", "ds"])["y"],
        lambda f: f.assign(shop=f["shop"].map(ord)).set_index("ds"),
        lambda f: f.assign(shop=f["shop"].map(ord), ds=MONTHS.get_indexer(f["ds"])),
        lambda f: pd.DataFrame({0: f["shop"].map(ord), 1: MONTHS.get_indexer(f["ds"]), 2: f["y"]}),
        lambda f: pd.DataFrame({"Time (s)": np.arange(48) / 10, "y": WALKS[0]}),
        lambda f: pd.DataFrame({"FY": range(1990, 2038), "y": WALKS[0]}),
    ],
)
def test_ids_and_times_are_never_taken_for_series(change):
    with pytest.raises(InputError, match="series="):
        kalman.fit(kalman.Structural(), change(long_frame(shops())))


def test_a_wide_frame_may_have_its_times_in_a_column():
    frame = pd.DataFrame({"when": MONTHS, "a": WALKS[0], "b": WALKS[1]})[::-1]
    assert_allclose(kalman.loglik(LEVEL, frame, time="when"), kalman.loglik(LEVEL, WALKS[:2]))
    counts = pd.DataFrame(np.random.default_rng(0).poisson(3, (48, 5)), columns=list("tyxab"))
    counts["t"] = WALKS[0]
    assert_allclose(kalman.loglik(LEVEL, counts), kalman.loglik(LEVEL, counts.to_numpy().T))


def test_columns_named_as_values_are_series():
    frame = pd.DataFrame({"ID": WALKS[0], "T": WALKS[1].round()})
    wanted = kalman.loglik(LEVEL, frame.to_numpy().T)
    assert_allclose(kalman.loglik(LEVEL, frame, values=frame.columns), wanted)
    assert_allclose(kalman.loglik(LEVEL, frame.set_axis(MONTHS)), wanted)
    with pytest.raises(InputError, match="name of a column, not a Series"):
        kalman.loglik(LEVEL, frame, time=frame["T"])
    with pytest.raises(InputError, match=r"pass y\.T"):
        kalman.loglik(LEVEL, pd.DataFrame(WALKS, list("abc"), MONTHS))


def test_a_lone_series_is_known_by_its_name():
    frame = pd.DataFrame(WALKS.T, MONTHS, list("abc"))
    resumed = kalman.loglik(LEVEL, frame.b[40:], state=kalman.filter(LEVEL, frame[:40]).state)
    assert_allclose(resumed, kalman.loglik(LEVEL, WALKS[1]))
    with pytest.raises(InputError, match="the series 'b'"):
        kalman.loglik(LEVEL, frame.b[40:], state=kalman.filter(LEVEL, frame.a[:40]).state)
    fit = kalman.fit(kalman.Structural(), frame)
    assert_allclose(kalman.loglik(fit.model, frame.b), fit.loglik["b"])
    alone = kalman.fit(kalman.Structural(), frame.a).model
    assert kalman.loglik(alone, frame.b) == kalman.loglik(alone, WALKS[1])


def test_a_table_keeps_to_the_memory_budget():
    ahead = kalman.forecast(LEVEL, WALKS, 1000)
    with config(memory=50_000), pytest.raises(InputError, match="the table would take"):
        ahead.to_frame()


def test_a_state_finds_its_series_by_name_and_resumes_each_from_its_end():
    series = shops()
    whole = kalman.loglik(LEVEL, series)
    state = kalman.filter(LEVEL, {name: y[:-5] for name, y in series.items()}).state
    rest = {name: series[name][-5:] for name in "cab"}
    for y, columns in (rest, {}), (pd.DataFrame(rest), {}), (long_frame(rest), LONG):
        assert_allclose(kalman.loglik(LEVEL, y, state=state, **columns)[list("abc")], whole)
    ahead = kalman.forecast(LEVEL, {"b": rest["b"]}, state=state)
    assert_next(first_row(ahead, "b"), MONTHS[30], series["b"].to_numpy())
    with pytest.raises(InputError, match="the series 'd'"):
        kalman.loglik(LEVEL, rest | {"d": rest["a"]}, state=state)
    each = kalman.StateSpace(transition=1, design=1, state_cov=1, obs_cov=[[[1]], [[2]], [[3]]])
    with pytest.raises(InputError, match="by position"):
        kalman.loglik(each, rest, state=state)


def test_variables_are_matched_by_name():
    model = kalman.StateSpace(transition=1, design=[[1], [2]], state_cov=1, obs_cov=np.eye(2))
    frame = pd.DataFrame(WALKS[:2].T, MONTHS, ["low", "high"])
    state = kalman.filter(model, frame[:30]).state
    resumed = kalman.loglik(model, frame[30:][["high", "low"]], state=state)
    assert_allclose(resumed, kalman.loglik(model, frame))
    plain = frame.reset_index(drop=True)
    assert_allclose(kalman.loglik(model, [plain, plain[["high", "low"]]]), resumed)


def test_a_fitted_model_finds_its_series_by_name():
    frame = pd.DataFrame(WALKS.T * [1, 10, 100], MONTHS, list("abc"))
    fit = kalman.fit(kalman.Structural(), frame)
    shuffled = {"var_obs": fit.params["var_obs"][::-1], "var_level": fit.params["var_level"]}
    for model in pickle.loads(pickle.dumps(fit.model)), fit.specification.model(shuffled):
        assert_allclose(kalman.loglik(model, frame[["c", "a"]]), fit.loglik[["c", "a"]])
        state = kalman.filter(model, frame[:20]).state
        assert_allclose(
            kalman.loglik(model, frame[20:][["c", "a"]], state=state), fit.loglik[["c", "a"]]
        )
    state = kalman.filter(fit.model, frame[:20][list("cab")]).state
    rest = WALKS[[2, 0, 1], 20:] * [[100], [1], [10]]
    assert_allclose(kalman.loglik(fit.model, rest, state=state), fit.loglik[list("cab")])
    with pytest.raises(InputError, match="the series 'z'"):
        kalman.loglik(fit.model, frame.rename(columns={"a": "z"}))


def test_a_time_varying_model_goes_with_the_rows():
    times = pd.Index([0.0, 0.4, 0.4, 1.0, 2.6, 2.8, 7.0, 7.2], name="time")
    gaps = np.diff(times, append=8.0)[None, :, None, None]
    model = kalman.StateSpace(transition=1, design=1, state_cov=gaps, obs_cov=2)
    y = pd.Series(WALKS[0, :8], times)
    wanted = kalman.loglik(model, y.to_numpy())
    assert kalman.smooth(model, y).to_frame().index.equals(times)
    assert (
        kalman.loglik(model, y) == kalman.loglik(model, y.set_axis(MONTHS[:9].delete(4))) == wanted
    )
    state = kalman.filter(model, y.iloc[:3]).state
    assert_allclose(kalman.loglik(model, y.iloc[3:], state=state), wanted)

    def build(q):
        return {
            "transition": 1,
            "design": 1,
            "state_cov": q[:, None, None, None] * gaps,
            "obs_cov": 2,
        }

    custom = kalman.Custom(build, {"q": 1}, variances=["q"])
    assert kalman.fit(custom, y).loglik == kalman.fit(custom, y.to_numpy()).loglik
    for wrong, options, message in [
        (y[::-1], {}, "goes back in time"),
        (y.iloc[:7].set_axis(MONTHS[:8].delete(4)), {}, "could be for either"),
        (y.iloc[:2], {"state": state}, "already passed"),
    ]:
        with pytest.raises(InputError, match=message):
            kalman.loglik(model, wrong, **options)


REGRESSION = kalman.ARIMA((0, 0, 0))
X = pd.DataFrame(np.random.default_rng(2).normal(size=(48, 2)), MONTHS, ["price", "rain"])
SALES = 5 + X @ [2, -3] + np.random.default_rng(3).normal(size=48)


def least_squares(y, x, future):
    design = x.assign(one=1.0)
    return design.loc[future] @ np.linalg.lstsq(design.loc[y.index], y)[0]


@pytest.mark.parametrize("specification", [REGRESSION, kalman.Structural("constant")], ids=repr)
def test_regressors_are_matched_by_date_and_by_name(specification):
    y = SALES[:40].drop(MONTHS[[7, 20]])
    wanted = least_squares(y, X, MONTHS[40:43])
    fit = kalman.fit(specification, y[::-1], regressors=X.loc[y.index])
    shuffled = X.sample(frac=1, random_state=0)[["rain", "price"]]
    futures = X[40:], shuffled.assign(other=0), X.to_period(), X[40:].reset_index(drop=True)
    futures += (shuffled.rename_axis("date").reset_index(),)
    forecasts = [fit.forecast(3, regressors=x) for x in (*futures, X[40:].to_numpy())]
    forecasts.append(kalman.fit(specification, y, regressors=shuffled).forecast(3))
    unlabelled = kalman.fit(specification, y[::-1], regressors=X.loc[y.index[::-1]].to_numpy())
    forecasts.append(unlabelled.forecast(3, regressors=X[40:]))
    trailing = y.reindex(MONTHS[:42])
    forecasts.append(
        kalman.fit(specification, trailing, regressors=X[:42]).forecast(3, regressors=X)
    )
    for forecast in forecasts:
        assert_allclose(forecast.to_frame()["mean"][wanted.index], wanted, 1e-4)
    for future, message in [
        (X[41:], "no values for 2023-05-01"),
        (X.set_axis(MONTHS - pd.Timedelta(days=1)), "no values for 2023-05-01"),
        (X.rename(columns={"rain": "sun"}), "the fit has the regressors"),
        (pd.concat([X, X]), "two rows"),
    ]:
        with pytest.raises(InputError, match=message):
            fit.forecast(3, regressors=future)
    with pytest.raises(InputError, match="no values for 2020-01-01"):
        kalman.fit(specification, y, regressors=X[1:])
    with pytest.raises(InputError, match="one row for each"):
        kalman.fit(specification, y, regressors=X.to_numpy())


def test_regressors_keep_to_their_own_labels_where_y_has_no_dates():
    wanted, numbered = least_squares(SALES[:40], X, MONTHS[40:43]), X.reset_index(drop=True)
    for x, futures in (X, [X[::-1], X[38:]]), (numbered, [numbered[38:], numbered.to_numpy()]):
        for y in SALES.to_numpy()[:40], SALES.set_axis(x.index)[:40]:
            fit = kalman.fit(REGRESSION, y, regressors=x[:40])
            for future in x, x[40:].reset_index(drop=True), *futures:
                assert_allclose(fit.forecast(3, regressors=future).mean[:, 0], wanted, 1e-4)


def test_monthly_periods_serve_month_ends():
    y = SALES[:40].set_axis(INDEXES["month ends"][:40])
    ahead = kalman.fit(REGRESSION, y, regressors=X.to_period()).forecast(3)
    assert_allclose(ahead.mean[:, 0], least_squares(SALES[:40], X, MONTHS[40:43]), 1e-4)


def test_a_fitted_regression_keeps_its_dates():
    model = kalman.fit(REGRESSION, SALES[2:40], regressors=X).model
    ahead = kalman.forecast(model, SALES[10:42].drop(MONTHS[20]), 3).to_frame()["mean"]
    assert_allclose(ahead, least_squares(SALES[2:40], X, MONTHS[42:45]), 1e-4)
    with pytest.raises(InputError, match="before the fit's first step"):
        kalman.loglik(model, SALES)


def test_daily_regressors_serve_the_days_of_weekly_data():
    days = pd.date_range(FRIDAYS[0], FRIDAYS[-1])
    x = pd.DataFrame({"price": np.random.default_rng(0).normal(size=len(days))}, days)
    y = pd.Series(WALKS[0], FRIDAYS - pd.to_timedelta(1 * (np.arange(48) == 13), "D"))[:45]
    ahead = kalman.fit(REGRESSION, y, regressors=x).forecast(3)
    assert_allclose(ahead.mean[:, 0], least_squares(y, x, FRIDAYS[45:]), 1e-4)


def test_regressors_of_a_long_frame():
    spans = {"a": slice(40), "b": slice(6, 30)}
    inputs = {"a": X, "b": X[::-1].set_axis(MONTHS)}
    x = pd.concat(inputs, names=["shop", "ds"])
    frame = x.assign(y=pd.concat({k: SALES[rows] for k, rows in spans.items()})).reset_index()
    frame = frame.sample(frac=1, random_state=0)
    past, future = frame.dropna(), frame[frame["y"].isna()].drop(columns="y")
    names, models = ["price", "rain"], [REGRESSION, kalman.Structural("constant")]
    forecasts = [
        kalman.fit(REGRESSION, frame, regressors=names, **LONG).forecast(3),
        kalman.fit(models, past, regressors=names, **LONG).forecast(3, regressors=future),
        kalman.fit(REGRESSION, past, regressors=past[names][::-1], **LONG).forecast(
            3, regressors=x
        ),
        kalman.fit(REGRESSION, past, regressors=inputs, **LONG).forecast(3),
    ]
    shared = kalman.fit(REGRESSION, past, regressors=X, **LONG)
    for name, rows in spans.items():
        months = MONTHS[rows.stop :][:3]
        for forecast in forecasts:
            wanted = least_squares(SALES[rows], inputs[name], months)
            assert_allclose(forecast.to_frame().loc[name].loc[months, "mean"], wanted, 1e-4)
        wanted = least_squares(SALES[rows], X, months)
        assert_allclose(shared.forecast(3).to_frame().loc[name, "mean"], wanted, 1e-4)
    with pytest.raises(InputError, match="end at different times"):
        shared.forecast(3, regressors=np.zeros((3, 2)))


def test_shrinkage_matches_its_inputs_by_label():
    x, target = pd.Series(WALKS[0, :6], list("abcdef")), pd.Series(WALKS[1, :6], list("abcdef"))
    cov = pd.DataFrame(np.diag(np.linspace(1, 1.5, 6)), x.index, x.index)
    wanted = kalman.shrink(x.to_numpy(), cov.to_numpy(), target.to_numpy())
    assert_array_equal(kalman.shrink(x, cov.iloc[::-1, ::-1], target[::-1]), wanted)


def test_arrays_do_not_need_pandas():
    script = (
        "import sys; from gpustat import kalman; "
        "fit = kalman.fit(kalman.Structural(), [1.0, 3, 2, 5, 4, 7], device='cpu'); "
        "fit.forecast(2, device='cpu'); "
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
