import gzip

import pytest
from numpy.testing import assert_array_equal

from gpustat import InputError, io

ROWS = "1,0,0\n2,0,0\n03,1,2\n4,1,0\n5,03,4\n"
INBREEDING = {"1": 0, "2": 0, "03": 0, "4": 0, "5": 0.125}
MATRIX = "# A comment, with commas\n   A  C\nA  2 -3\nC -1  4\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "id,sire,dam\n" + ROWS,
        "id,sire,dam\n-,-,-\n" + ROWS.replace(",0,", ",\uff10,"),
        "\ufeffAnimal ID;Father;Mother\r\n" + ROWS.replace(",", ";").replace("\n", "\r\n"),
        "Herd 5, spring\n\nID\tSIRE\tDAM\n" + ROWS.replace(",", "\t") + "\t\t\n",
        "Pedigree of the herd\n" + ROWS.replace(",", "   "),
        "Pedigree,,\n,,\ntier,vater,mutter\n" + ROWS,
        "tag, sire, dam\n" + ROWS.replace(",0,0", ",NA,NA").replace(",", " , "),
        "id,sire,dam\n" + ROWS.replace(",0,0", ",.,*").replace(",0\n", ",\n"),
        "id,sire,dam\n" + ROWS.replace(",1,", ",1.0,"),
        "id,sire,dam\n" + ROWS.replace("4,1", "id,sire,dam\n4,1"),
        "dam,born,id,sire\n0,99,1,0\n0,99,2,0\n2,01,03,1\n0,02,4,1\n4,05,5,03\n",
        '"id" "sire" "dam"\n"a" 1 NA NA\n"b" 2 NA NA\n"c" "03" 1 2\n"d" 4 1 NA\n"e" 5 "03" 4\n',
        '"","id","sire","dam"\n' + "".join(f'"{i}",{row}\n' for i, row in enumerate(ROWS.split())),
    ],
)
def test_pedigrees_as_people_save_them(saved, text):
    assert io.read_pedigree(saved(text)).inbreeding.to_dict() == INBREEDING


def test_gzip_and_chosen_columns(saved):
    path = saved(
        gzip.compress(b"year,x,y,z\n" + b"".join(b"9,%s\n" % row for row in ROWS.encode().split())),
        "a.gz",
    )
    assert io.read_pedigree(path, columns=["X", "y", "z"]).inbreeding.to_dict() == INBREEDING
    assert len(io.read_pedigree(saved("Fido,Rex,Bella\nLuna,Max,Daisy\n"), columns=(0, 1, 2))) == 6


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "three columns"),
        ("id,sire,dam\n", "no animals"),
        ("1,0\n2,1\n", "three columns"),
        ("id,sire,dam\n" + ROWS + "6,5", "line 7 has 2 cell"),
        ("id,sire,dam\n" + ROWS + "6,5,4,3\n", "line 7 has 4 cell"),
        ("id,sire,dam\n\n" + ROWS + "4,2,0\n", "different parents in line 6 and line 8"),
        ("id,sire,dam\n" + ROWS + '6,5,"4\n7,0,0\n', "never closed"),
        (ROWS + "Total,5,6\n", "line 6 looks like a summary"),
        (ROWS + "6,8.4E+14,0\n", "line 6: a spreadsheet"),
        (ROWS + '1000,0,0\n6,"1,000",0\n', "line 7 has the id 1,000"),
        (ROWS + "6,5,#REF!\n", "line 6: a spreadsheet"),
        ("Fido,Rex,Bella\nLuna,Max,Daisy\n", "cannot tell what line 1 is"),
        ("animal,sire,year\n1,0,2010\n2,1,2012\n", "pass columns="),
        ("FID,IID,PAT\nF1,1,0\nF1,2,1\n", "pass columns="),
        ("herd,tag,sire,dam\n1,1,0,0\n", "pass columns="),
        ("id,sire,dam\nZoë,0,0\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_bad_pedigree_files_name_the_file_and_the_cause(saved, content, message):
    with pytest.raises(InputError, match=f"file.txt.*{message}"):
        io.read_pedigree(saved(content))


def test_absent_and_truncated_files(saved, tmp_path):
    for path in (
        tmp_path / "absent.csv",
        saved(gzip.compress(ROWS.encode() * 999)[:-12], "cut.gz"),
    ):
        with pytest.raises(InputError, match="cannot read"):
            io.read_pedigree(path)


@pytest.mark.parametrize(
    "text",
    [
        MATRIX,
        MATRIX.lower().replace("\n", "\r\n\r\n"),
        "My matrix\n;A;C\nC;-1;4\nA;2;-3\n",
        "\ufeff\tA\tC\nA\t2\t\N{MINUS SIGN}3\nC\t-1\t4.0\n",
    ],
)
def test_matrices_as_people_save_them(saved, text):
    matrix = io.read_matrix(saved(text))
    assert matrix.letters == "AC"
    assert_array_equal(matrix.scores, [[2, -3], [-1, 4]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line of single letters"),
        (MATRIX.removesuffix("C -1  4\n"), "no row for C"),
        (MATRIX.replace(" 4", ""), "line 4"),
        (MATRIX.replace("4", "four"), "line 4.*FOUR"),
        (MATRIX.replace("4", "0.4"), "whole numbers"),
    ],
)
def test_bad_matrix_files(saved, text, message):
    with pytest.raises(InputError, match=message):
        io.read_matrix(saved(text))
