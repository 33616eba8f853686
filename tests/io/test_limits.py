import bz2
import gzip

import pandas as pd
import pytest

import gpustat
from gpustat import InputError, io
from gpustat.io._cells import delimited, rows
from gpustat.io._files import limits, lines


@pytest.mark.parametrize("read", [io.read_table, io.read_sequences, io.read_genotypes])
def test_a_compressed_bomb_is_refused(tmp_path, monkeypatch, read):
    monkeypatch.setattr(limits, "SMALL", 2**16)
    (tmp_path / "a.bz2").write_bytes(bz2.compress(b">a\n" + b"A" * 2**22))
    with pytest.raises(InputError, match=r"unpacks to more than .* times its size"):
        read(tmp_path / "a.bz2")


@pytest.mark.parametrize("read", [io.read_matrix, io.read_pssm, io.read_hmm])
def test_an_endless_line_is_refused(tmp_path, read):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"A" * 2**21))
    with pytest.raises(InputError, match="line 1 is longer than the limit of 65,536"):
        read(tmp_path / "a.gz")


def test_a_file_of_the_wrong_size_is_refused_by_its_size(tmp_path):
    with (tmp_path / "a").open("wb") as file:
        file.truncate(2**27)
    with pytest.raises(InputError, match="larger than the 67 MB"):
        io.read_matrix(tmp_path / "a")


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (io.read_table, "a,b\n" + "1,2\n" * 2000),
        (io.read_pedigree, "1,0,0\n" * 2000),
        (io.read_series, "a,b\n" + "1,2\n" * 2000),
        (io.read_sequences, ">a\nAC\n" * 2000),
        (io.read_msa, ">a\n" + "AC\n" * 20_000),
        (io.read_genotypes, "a 012\n" * 2000),
    ],
    ids=range(6),
)
def test_the_memory_budget_holds(tmp_path, read, text):
    (tmp_path / "a").write_text(text)
    with gpustat.config(memory=100_000), pytest.raises(InputError, match=r"would take .* budget"):
        read(tmp_path / "a")


@pytest.mark.parametrize("piece", [1, 7, 64])
@pytest.mark.parametrize("sample", [2, 200])
def test_it_does_not_matter_where_a_file_is_cut_into_pieces(tmp_path, monkeypatch, piece, sample):
    monkeypatch.setattr(rows, "SAMPLE_ROWS", sample)
    monkeypatch.setattr(delimited, "_CHARACTERS_PER_COLUMN", 1)
    monkeypatch.setattr(delimited, "SAMPLE_ROWS", sample)
    monkeypatch.setattr(delimited, "_MIN_LINES", 1)
    notes = ["plain", "Zoë", "a, b", "two\nlines", '5" wide'][: 2 + piece % 4]
    expected = pd.DataFrame({"x": [0.5, 1, 2, 3, 4][: len(notes)], "y": 1.0, "note": notes})
    expected.to_csv(tmp_path / "a.csv", index=False, lineterminator="\r\n")
    monkeypatch.setattr(lines, "PIECE", piece)
    table = io.read_table(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(table.reset_index(drop=True), expected)
    assert list(table.index) == [2, 3, 4, 5, 7][: len(notes)]


def test_lines_longer_than_a_cell_may_be(tmp_path):
    names = [f"{'gene' * 40}{j}" for j in range(1000)]
    (tmp_path / "a.csv").write_text(",".join(names) + "\n" + ",".join(map(str, range(1000))))
    assert io.read_table(tmp_path / "a.csv", columns=names[-1:]).iloc[0, 0] == 999
