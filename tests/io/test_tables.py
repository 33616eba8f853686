import numpy as np
import pandas as pd
import pytest

from gpustat import DataWarning, InputError, io

CLEAN = "id,sex,weight\n007,F,1.5\n7,M,NA\n8,F,-2.125\n"


def read(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8")
    return io.read_table(tmp_path / "table.csv", columns=["id", "sex", "weight"], labels=["id"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        "Weights in May,,\n,,\n" + CLEAN.replace("id,sex", "ID,Sex").replace("NA", "") + ",,\n",
        "Spring weights\n" + CLEAN.replace(",", "   ").replace("NA", "."),
        CLEAN.replace(",", "\t").replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("weight\n", "weight\n,,kg\n"),
        CLEAN.replace("weight\n", "weight\n-,-,-\n"),
        CLEAN.replace("1.5", "\uff11.5\xa0").replace("8,F", "8,\uff26"),
        CLEAN.replace("8,F", "\ufeffid,sex,weight\n# Second part\n8,F"),
        CLEAN.replace("8,F", "id,sex,weight\n8,F"),
        'id sex weight\n"1" 007 F 1.5\n"2" 7 M NA\n"3" 8 F -2.125\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    expected = pd.DataFrame(
        {"id": ["007", "7", "8"], "sex": list("FMF"), "weight": [1.5, np.nan, -2.125]}
    )
    pd.testing.assert_frame_equal(read(tmp_path, text).reset_index(drop=True), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("1,2,3\n4,5,6\n", "needs a header"),
        ("id,sex,weight\n", "no rows"),
        (CLEAN + "Total,,-0.625", "line 5 looks like a summary"),
        (CLEAN.replace("1.5", "kg"), "line 2: weight is 'kg'"),
        (CLEAN + "9,#REF!,1", "line 5: sex is '#REF!', a spreadsheet's mark"),
        (CLEAN + "####,M,1", "line 5: a spreadsheet"),
        (CLEAN + "1e+05,M,1", "line 5: .* into 1e"),
        (CLEAN.replace(",F", ',"F'), "quotation mark in line 2"),
        (CLEAN + "9,M", "line 5 has 2 cell"),
        (CLEAN + "9,M,1,5\n", "line 5 has 4 cell"),
        (CLEAN + "9,M,3kg\n", "line 5: weight is '3kg'"),
        (CLEAN + '9,M,"1,250"\n', "line 5.*thousands"),
        ("id;sex;weight\n1;F;1.250\n2;M;980,5\n", "line 2.*thousands"),
        ('id,sex,weight\n1,F,"12,50.5"\n2,M,"2,980.5"\n', "line 2.*not a plain number"),
        ("id;sex;weight\n1;F;8.250\n2;M;10.400\n", "line 2.*thousands"),
        ("id,sex,weight\n1,F,950\n2,M,8.250\n", "line 3.*thousands"),
        ("id\tsex\tweight\tfat\n1\tF\t8.250\t4,1\n", "line 2.*thousands"),
        ("id;sex;weight\n1;F;1.463,01\n2;M;2.5\n3;M;1.250\n", "line 4.*thousands"),
        (CLEAN.replace("sex", "weight"), "one column 'sex'"),
    ],
)
def test_ambiguous_and_damaged_tables(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


LONG = "id,sex,weight\n" + "1,F,1.5\n" * 300  # Arrow does not get to parse a short file.


@pytest.mark.parametrize(
    ("tail", "line"),
    [
        ("2,M,-2", 302),
        (' 2 ,"M", -2\xa0\n', 302),
        ('2, "M", -2,\n', 302),
        ("\n,,\n# Second part\nid,sex,weight\n2,M,-2\n\n", 306),
        ("   \n2,M,\N{MINUS SIGN}2\n", 303),
        ('1,"F\n",1.5\n2,M,-2\n', 304),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_the_end_of_a_long_file_follows_the_same_rules(tmp_path, tail, line, separator):
    text = LONG + tail
    table = read(tmp_path, text if separator == "," else text.replace(",", ";").replace(".", ","))
    assert table.drop_duplicates().to_dict("index") == {
        2: {"id": 1, "sex": "F", "weight": 1.5},
        line: {"id": 2, "sex": "M", "weight": -2},
    }


@pytest.mark.parametrize(
    ("tail", "message"),
    [
        ("2,M\n", "has 2 cell"),
        ('2,M,"3', "is never closed"),
        ("2,M,inf\n", "not a plain number"),
        ("2,M,1e999\n", "too large"),
        ('2,M,"1,250"\n', "thousands"),
        ("Total,,450\n,,\n", "summary"),
    ],
)
def test_faults_at_the_end_of_a_long_file(tmp_path, tail, message):
    with pytest.raises(InputError, match=f"line 302.*{message}"):
        read(tmp_path, LONG + tail)


def test_a_table_can_be_edited(tmp_path):
    table = read(tmp_path, LONG)
    table.loc[2, "weight"] = 3
    assert table["weight"].max() == 3


def test_levels_that_look_alike(tmp_path):
    assert read(tmp_path, "id,sex,weight\n1,a b,1\n2,a\xa0b,2\n")["sex"].nunique() == 1
    table = read(tmp_path, "id,sex,weight\nZo\xeb,AA,1\nZoe\u0308,Aa,2\n")
    assert table.nunique().tolist() == [1, 2, 2]
    with pytest.warns(DataWarning, match="line 3: sex is 'MALE.', which is kept apart from 'male'"):
        read(tmp_path, "id,sex,weight\n1,male,1\n2,MALE.,2\n")


@pytest.mark.parametrize(
    ("separator", "cells", "numbers"),
    [
        (",", ["972.85", '"1,463.01"', '"2,000"', "1.250"], [972.85, 1463.01, 2000, 1.25]),
        (";", ["972,85", "-1.463,01", "2.000", "1,250"], [972.85, -1463.01, 2000, 1.25]),
        (";", ["1.234.567", "8.250", "950"], [1234567, 8250, 950]),
        ("\t", ["1,234,567", "12,34,567.5", "8,251"], [1234567, 1234567.5, 8251]),
        (";", ["1\xa0463,01", "1\u202f000", "2 500 000"], [1463.01, 1000, 2500000]),
        (";", ["1'463.01", "1\u2019000"], [1463.01, 1000]),
        (";", ["8.250", "0.125"], [8.25, 0.125]),
        (",", ["152.125", "150", "149.375"], [152.125, 150, 149.375]),
        (",", ["8.250", "10.400", "999"], [8.25, 10.4, 999]),
    ],
)
def test_thousands_separators_whose_meaning_the_file_shows(tmp_path, separator, cells, numbers):
    rows = [["id", "sex", "weight"], *(["a", "F", cell] for cell in cells)]
    assert read(tmp_path, "\n".join(map(separator.join, rows)))["weight"].tolist() == numbers


@pytest.mark.parametrize(("decimal", "numbers"), [(",", [8250, 950]), (".", [8.25, 950])])
def test_the_decimal_option_settles_the_doubt(tmp_path, decimal, numbers):
    (path := tmp_path / "milk.csv").write_text("id;milk\n1;8.250\n2;950\n")
    assert io.read_table(path, decimal=decimal)["milk"].tolist() == numbers


@pytest.mark.parametrize("labels", [[], ["country", "genotype"]])
def test_na_is_namibia_among_country_codes(tmp_path, labels):
    (path := tmp_path / "a.csv").write_text("country,genotype,y\nZA,AA,1\nNA,NA,2\n,AB,3\n")
    table = io.read_table(path, labels=labels).fillna("missing")
    assert table["country"].tolist() == ["ZA", "NA", "missing"]
    assert table["genotype"].tolist() == ["AA", "missing", "AB"]


def test_a_parquet_null_is_not_namibia(tmp_path):
    pd.DataFrame({"country": ["ZA", "NA", None]}).to_parquet(tmp_path / "a.parquet")
    assert io.read_table(tmp_path / "a.parquet")["country"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_narrow_parquet_floats_keep_their_decimals_or_their_type(tmp_path, dtype):
    stored = pd.DataFrame(
        {"tenths": [2.7, np.nan, -3.1], "thirds": [1 / 3, 2, np.nan]}, dtype=dtype
    )
    stored.to_parquet(tmp_path / "a.parquet")
    table = io.read_table(tmp_path / "a.parquet").reset_index(drop=True)
    pd.testing.assert_frame_equal(
        table, stored.assign(tenths=[2.7, np.nan, -3.1]), check_exact=True
    )
