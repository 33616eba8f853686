"""Whatever is done to a file or a formula, the answer is a result or an InputError."""

import gzip
import re
import warnings
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from gpustat import DataWarning, InputError, io, mixed
from tests.io.test_sequences import HMM

ROUNDS = 40
SCRAPS = [
    *(bytes([byte]) for byte in b"019 \t\n\r,;|\"'.-+#>@*/:eEQ\0\xff"),
    *(text.encode() for text in ("NA", "nan", "inf", "1e999", "9" * 30, "//", "\n\n", "é", "²")),
    "\N{ARABIC-INDIC DIGIT THREE}".encode(),
]
TABLE = 'Trial\nid,sex,weight\n007,F,1.5\n7,"M",NA\n8,F,-2\n'
FRAME = pd.DataFrame({"id": ["007", "7"], "day": pd.date_range("2020", periods=2), "y": [1.5, 2]})
VCF = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT x y\n" + "1 5 . A C . . . GT 0/1 1|1:3\n" * 2
CASES = {
    "table.csv": (lambda path: io.read_table(path, labels=["id"]), TABLE),
    "spaces.txt": (io.read_table, TABLE.replace(",", " ")),
    "table.csv.gz": (io.read_table, gzip.compress(TABLE.encode(), mtime=0)),
    "table.parquet": (io.read_table, FRAME.set_index("id").to_parquet()),
    "pedigree.csv": (io.read_pedigree, "id,sire,dam\n1,0,0\n2,0,0\nc,1,2\n4,c,2\n"),
    "pedigree.txt": (io.read_pedigree, "1 0 0\n2 0 0\n3 1 2\n"),
    "wide.csv": (io.read_series, "date;a;b\n30.01.2020 10:00;1,5;2\n30.01.2020 11:00;;3\n"),
    "long.csv": (io.read_series, "id,t,y\na,1,5\na,2,6\nb,1.5,7\n"),
    "across.csv": (io.read_series, "shop,2001,2002,2003\na,1,2,3\nb,4,5,6\n"),
    "calendar.csv": (io.read_series, "year,quarter,y\n2001,4,1\n2002,1,2\n"),
    "matrix.txt": (io.read_matrix, "  A C\nA 2 -3\nC -1 4\n"),
    "reads.fa": (io.read_sequences, ">a b\nACGT\nAC\n>c\nGG\n"),
    "reads.fq": (lambda path: list(io.stream_sequences(path)), "@a\nACG\n+\nII@\n@b\nG\n+\nI\n"),
    "model.hmm": (io.read_hmm, HMM),
    "pssm.txt": (io.read_pssm, "A C G T\n1 a 1 -2 3 4\n2 c 0 2 -1 0\n"),
    "msa.sto": (io.read_msa, "# STOCKHOLM 1.0\nx AC-\ny ACG\n\nx T\ny T\n//\n"),
    "calls.csv": (io.read_genotypes, "id,a,b\nx,0,1\ny,2,NA\nz,1,1\n"),
    "calls.raw": (io.read_genotypes, "FID IID PAT MAT SEX PHENOTYPE a_G\nf x 0 0 1 -9 2\n"),
    "calls.txt": (io.read_genotypes, "x 0120\ny 0152\n"),
    "calls.vcf": (io.read_genotypes, VCF.replace(" ", "\t")),
    "plink.bed": (io.read_genotypes, b"\x6c\x1b\x01\x0b\x02"),
    "plink.bim": (io.read_genotypes, "1 a 0 5 A C\n1 . 0 9 G T\n"),
    "plink.fam": (io.read_genotypes, "f x 0 0 1 -9\nf y 0 0 2 -9\n"),
}


def encoded(content):
    return content.encode() if isinstance(content, str) else content


def damaged(rng, data, scraps=SCRAPS):
    """With up to three segments cut off, replaced or repeated."""
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(data) + 1)
        stop = start + rng.choice([0, 1, 3, 12, len(data)], p=[0.35, 0.35, 0.15, 0.1, 0.05])
        new = [b"", 2 * data[start:stop], scraps[rng.integers(len(scraps))]][
            min(rng.integers(5), 2)
        ]
        data = data[:start] + new + data[stop:]
    return data


def assert_results_or_refusals(read, inputs, cause=""):
    """`cause` has to be in each message."""
    refusals = 0
    for data in inputs:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DataWarning)
                read(data)
        except InputError as error:
            refusals += 1
            assert cause in str(error), data  # noqa: PT017
        except Exception as error:
            error.add_note(f"for {data!r}")
            raise
    assert refusals


@pytest.mark.parametrize("name", CASES)
def test_damaged_files(tmp_path, name):
    for other, (_, content) in CASES.items():
        (tmp_path / other).write_bytes(encoded(content))
    path, reader, rng = tmp_path / name, CASES[name][0], np.random.default_rng(list(name.encode()))
    whole = path.read_bytes()
    reader(path)

    def read(data):
        path.write_bytes(data)
        reader(path)

    inputs = (damaged(rng, whole) for _ in range(ROUNDS))
    assert_results_or_refusals(read, inputs, name.partition(".")[0])


def test_damaged_workbooks(tmp_path):
    path, rng = tmp_path / "book.xlsx", np.random.default_rng(1)
    FRAME.to_excel(whole := BytesIO(), index=False)
    with ZipFile(whole) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}

    def read(sheet):
        with ZipFile(path, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, sheet if "worksheets" in name else content)
        io.read_table(path)

    def harmed(match):  # Damage to the markup itself would seldom get past the XML parser.
        return damaged(rng, match[0]) if rng.random() < 0.05 else match[0]

    sheet = parts["xl/worksheets/sheet1.xml"]
    inputs = (re.sub(rb'(?<=[">])\w+(?=["<])', harmed, sheet) for _ in range(ROUNDS // 2))
    assert_results_or_refusals(read, inputs, "book.xlsx")
    path.write_bytes(whole.getvalue()[:-30])
    with pytest.raises(InputError, match="damaged or cut short"):
        io.read_table(path)


def test_damaged_formulas():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"y": rng.random(12), "x": rng.random(12), "g": [1, 2, 3] * 4, "id": 1})
    relations = {"A": mixed.Pedigree([1, 2], [0, 1], [0, 0])}
    scraps = [bytes([byte]) for byte in b"()[]{}|~+-*/:^%`'\",.01xyg \0\n\\"] + [
        b"**",
        b"||",
        b"C(",
    ]
    formulas = b"y ~ C(g) + log(x) + (1 | A(id))", b"y + x ~ 0 + g + (1 + x || g/id)", b"y ~ x"
    inputs = (damaged(rng, formulas[k % 3], scraps).decode() for k in range(3 * ROUNDS))
    assert_results_or_refusals(lambda text: mixed.Model(text, data, relations=relations), inputs)
    for endless in "(x + g)**40", "*".join("abcdefghijklmnopqrstuvw"), "(" * 900 + "x" + ")" * 900:
        with pytest.raises(InputError, match="more than"):
            mixed.Model(f"y ~ {endless}", data)
