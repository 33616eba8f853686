import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpustat import InputError
from gpustat.io import read_series

MONTHS = pd.date_range("1961-11-01", periods=15, freq="MS")
WANTED = pd.DataFrame({"north": np.arange(15.0), "south": np.arange(15) / 2 + 0.25}, MONTHS)
WANTED.iloc[4] = WANTED.iloc[9, 0] = np.nan


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "y.csv").write_text(text)
        return read_series(tmp_path / "y.csv", **options)

    return from_text


def long(spelling="%Y-%m-%d", names=("id", "date", "value")):
    rows = WANTED.stack().dropna().reset_index().set_axis(["d", "i", "v"], axis=1)
    rows = rows.sample(frac=1, random_state=1).assign(
        d=lambda rows: rows["d"].dt.strftime(spelling)
    )
    return rows[["i", "d", "v"]].set_axis(list(names), axis=1)


@pytest.mark.parametrize(
    "text",
    [
        WANTED.to_csv(),
        WANTED.dropna(how="all")[::-1].to_csv(index_label="Month", sep=";", decimal=","),
        "Sales by region\n\n" + WANTED.to_csv(index_label="when", sep="\t"),
        WANTED.T.rename(columns=lambda month: f"{month:%b %Y}").to_csv(index_label="region"),
        WANTED.assign(Year=MONTHS.year, Month=MONTHS.month).to_csv(index=False),
        long().to_csv(),
        WANTED.assign(Remarks="checked").to_csv(),
        long(names=("shop", "date", "sales")).assign(note="seen").to_csv(),
        long(names=("Region", "Day", "Sales")).to_csv(index=False),
        *(
            long(spelling).to_csv(index=False)
            for spelling in [
                "%d/%m/%Y",
                "%m/%d/%y",
                "%d.%m.%Y",
                "%Y/%m",
                "%Y%m",
                "%Y%m%d",
                "%YM%m",
                "%b-%y",
                "%d %B %Y",
                "%a, %b %d, %Y",
                "%Y-%m-%dT00:00:00Z",
            ]
        ),
    ],
)
def test_every_layout_and_spelling_gives_the_same_series(read, text):
    frame = read(text)
    assert list(frame.index) == list(MONTHS)
    assert_array_equal(frame[["north", "south"]], WANTED)
    assert frame.shape == WANTED.shape


@pytest.mark.parametrize(
    ("dates", "size", "following"),
    [
        ("2020-01-31 2020-02-29 2020-04-30", 4, "2020-05-31"),
        ("2020-01-15 2020-02-15 2020-04-15", 4, "2020-05-15"),
        ("2020Q3 2020-Q4 2021Q2", 4, "2021-07-01"),
        ("2020-W52 2020-W53 2021-W02", 4, "2021-01-18"),
        ("2020-01-06 2020-02-03 2020-03-30", 4, "2020-04-27"),
        (
            " ".join(pd.bdate_range("2021-01-04", periods=15).delete(3).astype(str)),
            15,
            "2021-01-25",
        ),
        (
            "2020-03-29T00:00+01:00 2020-03-29T01:00+01:00 2020-03-29T04:00+02:00",
            4,
            "2020-03-29 03:00",
        ),
        ("2020-03-28T00:00+01:00 2020-03-29T00:00+01:00 2020-03-30T00:00+02:00", 3, "2020-03-31"),
    ],
)
def test_calendars(read, dates, size, following):
    index = read("date,y\n" + "".join(f"{date},1\n" for date in dates.split())).index
    assert (len(index), index[-1] + index.freq) == (size, pd.Timestamp(following))


def one_series(heading, times):
    return f"{heading},y\n" + "".join(f'"{time}",{row}\n' for row, time in enumerate(times))


def codes(spelling, years, parts):
    return [spelling.format(year, part) for year in years for part in range(1, parts + 1)]


FRIDAYS = pd.date_range("2021-01-01", periods=60, freq="7D")
DAYS = pd.date_range("2021-03-01", periods=61)
HOURS = pd.date_range("2021-03-01 01:00", periods=48, freq="h")


@pytest.mark.parametrize(
    ("heading", "times", "last"),
    [
        ("date", FRIDAYS - pd.to_timedelta(1 * (np.arange(60) == 13), "D"), FRIDAYS[-1]),
        ("date", FRIDAYS + pd.to_timedelta(3 * (np.arange(60) == 0), "D"), FRIDAYS[-1]),
        ("date", ["2020-11-01", "2020-12-01", "2020-12-31", "2021-02-01", "2021-03-01"], "2021-03"),
        ("week", codes("{}{:02}", range(2016, 2019), 52), "2018-12-24"),
        ("YearWeek", codes("{}{:02}", [2016], 12), "2016-03-21"),
        ("period", codes("{}{:02}", range(2016, 2019), 52), "2018-12-24"),
        ("month", codes("{}{:02}", range(1898, 1902), 12), "1901-12"),
        ("yyyymm", codes("{}{}", range(2000, 2002), 12), "2001-12"),
        ("quarter", codes("{}{}", range(2000, 2006), 4), "2005-10"),
        ("period", codes("{}.{}", range(2000, 2006), 4), "2005-10"),
        ("month", codes("{}.{:02}", range(2000, 2003), 12), "2002-12"),
        ("date", map(float, codes("{}.{:02}", range(2000, 2003), 12)), "2002-12"),
        ("date", codes("{}{:03}", range(2001, 2003), 365), "2002-12-31"),
        ("quarter", codes("{}-{}", [2010], 4), "2010-10"),
        ("period", codes("{}:{}", range(2010, 2013), 4), "2012-10"),
        ("week", codes("{}-{:02}", [2023], 12), "2023-03-20"),
        ("Fiscal", codes("Q{1}-{0}", range(18, 21), 4), "2020-10"),
        # The CDC's week 53 of 2014 ended on 3 January 2015.
        ("week", codes("{}{:02}", [2014], 53), "2014-12-28"),
        ("MESS_DATUM", HOURS.strftime("%Y%m%d%H"), HOURS[-1]),
        ("date", HOURS.strftime("%Y%m%d%H%M"), HOURS[-1]),
        ("time", codes("2021-03-0{} {}:00", [1, 2], 24), HOURS[-1]),
        ("date", DAYS.strftime("%y-%m-%d"), DAYS[-1]),
        ("date", DAYS.strftime("%y%m%d"), DAYS[-1]),
        ("date", DAYS[:20].strftime("%d/%m/%y"), DAYS[19]),
        ("date", DAYS.strftime("%y-%b-%d"), DAYS[-1]),
        ("date", DAYS.strftime("%d%b%Y"), DAYS[-1]),
        ("date", [f"31.12.{year}" for year in range(10, 21)], "2020-12-31"),
        ("date", pd.date_range("2020-07", periods=12, freq="MS").strftime("%b-%y"), "2021-06"),
        ("date", pd.date_range("2001-01", periods=240, freq="MS").strftime("%y-%b"), "2020-12"),
        ("year", ["Mar-19", "Mar-20", "Mar-21"], "2021-03"),
        (
            "date",
            pd.date_range("2021-03-20", periods=80, freq="6h").tz_localize("Europe/Berlin"),
            "2021-04-08 18:00",
        ),
    ],
)
def test_consecutive_steps_stay_consecutive(read, heading, times, last):
    y = read(one_series(heading, times))["y"]
    assert_array_equal(y, np.arange(len(y)))
    assert y.index[-1] == pd.Timestamp(last)


@pytest.mark.parametrize(
    "heading", ["Year", "yr", "Jahr", "Année", "año", "FY", "fiscal_year", "TIME_PERIOD", "season"]
)
def test_years_under_any_usual_name(read, heading):
    years = [1990, 1991, 1992, 1994, 1995, 1996]
    frame = read(one_series(heading, years))
    assert (list(frame), frame["y"].dropna().index.tolist()) == (["y"], years)


@pytest.mark.parametrize(
    ("heading", "times", "steps"),
    [
        ("Census", [1790, 1800, 1810, 1830, 1840, 1850], range(1790, 1860, 10)),
        ("Time (s)", [0, 0.5, 1, 2, 2.5, 3], np.arange(7) / 2),
        ("Week No", [1, 2, 3, 5, 6, 7], range(1, 8)),
        ("year", ["2001-02", "2002-03", "2004-05"], range(2001, 2005)),
        ("season", ["2018/19", "2019/20", "2021/22"], range(2018, 2022)),
        ("step", [48, 49, 50, 100, 101, 102], range(48, 103)),
    ],
)
def test_numbers_that_count_time(read, heading, times, steps):
    frame = read(one_series(heading, times))
    assert (list(frame), list(frame.index)) == (["y"], list(steps))


@pytest.mark.parametrize(
    "columns",
    [
        {"Date": HOURS.date, "Time": HOURS.strftime("%H:%M")},
        {"Date": HOURS.date, "Hour": HOURS.hour},
        {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
        {"year": HOURS.year, "day": HOURS.day_of_year, "hour": HOURS.hour},
        {"timestamp": HOURS, "hour": HOURS.hour},
    ],
)
def test_the_time_of_day_in_its_own_column(read, columns):
    y = read(pd.DataFrame(columns).assign(y=range(48)).to_csv(index=False))["y"]
    assert (list(y.index), list(y)) == (list(HOURS), list(range(48)))


def test_an_hour_or_a_season_beside_whole_dates_is_no_part_of_them(read):
    rows = [f"{shop},2020-01-0{day},{3 * day},2019-20,1\n" for day in (1, 2, 3) for shop in "ab"]
    assert read("id,date,hour,season,y\n" + "".join(rows)).shape == (3, 2)


def test_values_named_like_dates_or_ids(read):
    frame = read("year,days,MO\n2001,3,1\n2002,9,4\n2003,2,2\n")
    assert (list(frame), list(frame.index)) == (["days", "MO"], [2001, 2002, 2003])
    assert list(read("YR,MO,y\n2001,11,1\n2001,12,4\n2002,1,2\n").index.month) == [11, 12, 1]
    text = WANTED.fillna(0).set_axis(["CA", "ID"], axis=1).to_csv(index_label="date")
    assert read(text, values=["CA", "ID"]).shape == (15, 2)
    assert list(read(text, values=["CA"])) == ["CA"]
    with pytest.raises(InputError, match="name the columns of values"):
        read(text)


def test_values_of_the_size_of_years_are_values(read):
    text = "sales_per_year,y\n1990,1\n2104,2\n1873,3\n1950,4\n2011,5\n"
    assert read(text).shape == (5, 2)


def test_a_holiday_may_move_for_one_series_only(read):
    rows = [(shop, day) for shop in "ab" for day in FRIDAYS[:20]]
    rows[13] = "a", FRIDAYS[13] - pd.Timedelta(days=1)
    frame = read("id,date,y\n" + "".join(f"{shop},{day},1\n" for shop, day in rows))
    assert (list(frame.index), frame.count(axis=0).sum()) == (list(FRIDAYS[:20]), 40)


def test_numbers_as_times_and_no_times(read):
    assert read("year,flow\n1990,1\n1995,2\n2005,3\n").index.tolist() == [1990, 1995, 2000, 2005]
    assert len(read("time,x\n1949,1\n1949.083,2\n1949.167,3\n1949.333,4\n")) == 5
    assert read("a,b\n1,2\n3,4\n").to_numpy().tolist() == [[1, 2], [3, 4]]
    assert read(",x\n2020-01-01,5\n2020-01-02,6\n")["x"].tolist() == [5, 6]
    assert list(read("id,t,y\n007,1,5\n7,1,6\n")) == ["007", "7"]
    assert list(read("shop,t,y\n1,1,5\n2,1,6\n", series="Shop")) == [1, 2]


def test_namibia_is_no_missing_value(read):
    for heading in "id", "market":
        assert list(read(f"{heading},t,y\nZA,1,5\nNA,1,6\nZA,2,7\nNA,2,8\n")) == ["ZA", "NA"]
    assert list(read("market,2001,2002,2003\nZA,1,2,3\nNA,4,5,6\n")) == ["ZA", "NA"]


def test_an_ambiguous_order_has_to_be_given(read):
    text = "date,y\n01/02/2020,1\n01/03/2020,2\n01/04/2020,3\n"
    with pytest.raises(InputError, match="day or the month first"):
        read(text)
    assert read(text, day_first=True).index[-1] == pd.Timestamp("2020-04-01")
    assert read(text, day_first=False).index[-1] == pd.Timestamp("2020-01-04")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "date,y\n2020-01-01,1\n2020-01-32,2\n2020-01-03,3\n",
            "line 3: '2020-01-32' is not a date",
        ),
        ("date,y\n2020-01-01,1\n,2\n", "line 3 has no date"),
        ("date,y\n2020-01-01,1\n2020-01-01,2\n", "lines 2 and 3 are both for 2020-01-01"),
        ("id,date,y\na,2020-01-01,1\na,2020-01-01,2\n", "of a"),
        ("date,y\n2020-01-01,1\n2020-01-02,2\n2220-01-01,3\n", "regular calendar"),
        ("id,t,y\n7,1,1\nNA,2,1\n", "line 3: id is 'NA'"),
        (one_series("week", [50, 51, 52, 1, 2, 3]), "line 5: week starts again"),
        ("a,b,c\n" + "".join(f"{k // 6},{k % 6},{k}\n" for k in range(12)), "long table"),
        ("date,y\n2020-01-31,1\n2020-02-29,2\n9999-12-31,3\n", "9999-12-31"),
        ("id,t,y\nab,1,1\nAb,2,1\n", "look like one series"),
        ("id,date,price,units\na,2020-01-01,1,2\n", "which column holds the values"),
        ("start,end,y\n2020-01-01,2020-01-02,2\n", "all hold dates"),
        ("2020-01-01,1\n2020-01-02,2\n", "needs a header"),
        ("date,y\n2020-01-01,1\n2020-01-02,2\n2020-01-03,x\n", "line 4"),
        ("date,y\n", "no rows"),
        ("Details;Values\nyear;milk\n2001;5\n2002;6\n2003;8\n", "line 2: Details is 'year'"),
        ("Date,y\n43831,1\n43832,2\n", "line 2: Date is 43831, .* number for a date"),
        (one_series("date", DAYS.strftime("%d-%b")), "without a year"),
        (one_series("date", DAYS[:20].strftime("%b %d")), "without a year"),
        (one_series("date", FRIDAYS[:40].strftime("%d-%b")), "without a year"),
        (one_series("date", DAYS[:28].strftime("%y-%m-%d")), "if the year is first"),
        (one_series("period", codes("{}{:02}", [2016, 2017], 13)), "up to part 13"),
        (one_series("date", [*FRIDAYS, pd.Timestamp("2021-01-12")]), "2021-01-12 by 2021-01-15"),
        (
            "id,date,y\n"
            + "".join(f"{day.day_name()},{day},1\n" for day in DAYS[DAYS.day_of_week < 2]),
            "do not share their dates",
        ),
        (one_series("month", codes("{}{:02}", [18, 19], 12)), "from 1812 to 1901"),
        ("FY,Month,y\n2019,Dec,1\n2019,Jan,2\n", "may not start in January"),
        ("fiscal_year,month,y\n2019,8,1\n2019,9,2\n2020,10,3\n2020,11,4\n", "may not start in"),
        ("shop,2001,2002,2003,Total\na,1,2,3,6\nb,1,2,4,7\n", "run across"),
        ("shop,X2001,X2002,X2003\na,1,2,3\nb,1,2,4\n", "run across"),
        ("shop,200101,200102,200103\na,1,2,3\nb,1,2,4\n", "run across"),
        ("y\n1\n2\n\n4\n", "line 4 holds no values"),
        ("shop,2001,2002,2003\n,1,2,3\na,1,2,3\n", "line 2 has no shop"),
    ],
)
def test_what_cannot_be_read_names_its_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
