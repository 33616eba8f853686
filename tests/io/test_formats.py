"""Workbooks and Parquet give what the same table gives as text."""

import re
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from gpustat import InputError, io
from gpustat._cli import main

TABLE = pd.DataFrame(
    {
        "id": ["007", "7", "8"],
        "dam": [840_003_123_456_789, np.nan, 12],
        "sex": pd.Categorical(["F", None, "=M"]),
        "born": pd.to_datetime(["2020-02-03", "2020-02-04", "2020-02-06"]),
        "weight": [1.125, np.nan, 0.1 + 2**-30],
    }
)
WANTED = TABLE.assign(
    dam=["840003123456789", None, "12"], sex=["F", None, "=M"], born=TABLE["born"].astype(str)
)


@pytest.fixture
def book(tmp_path):
    def save(rows, change=lambda sheet: None, **patches):
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        change(workbook.active)
        workbook.save(path := tmp_path / "book.xlsx")
        with ZipFile(path) as archive:
            parts = {name: archive.read(name).decode() for name in archive.namelist()}
        with ZipFile(path, "w") as archive:
            for name, text in parts.items():
                for old, new in patches.values():
                    text = re.sub(old, new, text)
                archive.writestr(name, text)
        return path

    return save


@pytest.fixture(params=["parquet", "xlsx"])
def saved(request, tmp_path):
    def save(frame):
        path = tmp_path / f"table.{request.param}"
        if request.param == "parquet":
            frame.to_parquet(path)
        else:
            frame.to_excel(path, index=frame.index.name is not None)
        return path

    return save


def test_parquet_with_an_index_nulls_and_categories(tmp_path):
    TABLE.set_index("id").assign(lists=[[1], [], [2]]).to_parquet(tmp_path / "a.parquet")
    table = io.read_table(tmp_path / "a.parquet", labels=["id", "dam"])
    assert_frame_equal(table, WANTED.set_axis(pd.Index([2, 3, 4], name="line")), check_exact=True)


def test_a_workbook_with_a_title_and_a_margin(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
        TABLE.to_excel(writer, index=False, startrow=2, startcol=1)
        writer.book.active["A1"], writer.book.active["D6"].data_type = "Calves of 2020", "s"
        writer.book.create_sheet("Empty")
    table = io.read_table(tmp_path / "a.xlsx", labels=["ID", "dam"])
    assert_frame_equal(table, WANTED.set_axis(pd.Index([4, 5, 6], name="line")), rtol=1e-14)


def test_series_pedigrees_and_genotypes(saved):
    for index in pd.date_range("2020", periods=3, freq="12h", name="t"), pd.RangeIndex(3, name="t"):
        series = pd.DataFrame({"a": [1, np.nan, 2], "b": [0.5, np.nan, 1]}, index)
        table = io.read_series(saved(series))
        assert list(table.index) == list(index)
        assert_array_equal(table, series)
    family = pd.DataFrame({"id": [1, 2, 3], "sire": [None, 1, 1], "dam": [None, None, 2]})
    assert io.read_pedigree(saved(family)).inbreeding.to_dict() == {"1": 0, "2": 0, "3": 0.25}
    calls = pd.DataFrame({"m1": [0, 2], "m2": [1, None]}, pd.Index(["01", "02"], name="id"))
    assert_array_equal(io.read_genotypes(saved(calls)).to_frame(), calls)


def test_ids_that_lost_digits_are_refused(saved):
    with pytest.raises(InputError, match=r"line 3: .* into 8.4e\+17"):
        io.read_table(saved(pd.DataFrame({"id": [1, 8.4e17]})), labels=["id"])


def test_zeros_that_a_cell_only_shows_belong_to_the_id(book):
    path = book([["id"], [7], [7]], lambda sheet: setattr(sheet["A2"], "number_format", "000"))
    assert io.read_table(path, labels=["id"])["id"].tolist() == ["007", "7"]


def test_formulas_count_only_with_a_saved_value(book):
    rows = [["x", "y"], [1, 5], [2, "=A3-2"], [3, "=A4-3"]]
    zero, calculated = (r"<v ?/>|<v></v>", "<v>0</v>"), ('fullCalcOnLoad="1"', "")
    assert io.read_table(book(rows, a=zero, b=calculated))["y"].tolist() == [5, 0, 0]
    assert io.read_table(book(rows), columns=["x"])["x"].tolist() == [1, 2, 3]
    for patches in {"a": zero}, {"b": calculated}:
        with pytest.raises(InputError, match="line 3: y is a formula without a saved value"):
            io.read_table(book(rows, **patches))


def test_a_sheet_is_read_to_its_end_whatever_size_it_states(book):
    path = book([["x"], [1], [2], [3]], size=('ref="A1:A4"', 'ref="A1:A2"'))
    assert io.read_table(path)["x"].tolist() == [1, 2, 3]


def test_one_of_several_sheets_has_to_be_named(book, capsys):
    def add(sheet):
        other = sheet.parent.create_sheet("Later")
        other.append(["x"])
        other.append([9])

    path = book([["x"], [1], [2]], add)
    assert io.read_table(path, sheet="later")["x"].tolist() == [9]
    for arguments, message in [
        (["bootstrap"], "['Sheet', 'Later']; name one"),
        (["permute", "y", "--sheet", "Later"], "its header is ['x']"),
        (["kalman", "--sheet", "Later", "--value", "y"], "its header is ['x']"),
    ]:
        with pytest.raises(SystemExit):
            main([arguments[0], str(path), *arguments[1:]])
        assert message in capsys.readouterr().err
