import bz2
import gzip
import io as streams
import lzma
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpustat
from gpustat import InputError, align, datasets, io
from tests.support import case

FASTA = b">a first one\nMKWV\nTFIS\n>b\nGG\n"
FASTQ = b"@a first one\nACGT\n+\n@I+I\n@b\nGG\n+b\n>>\n"


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        FASTA,
        b"\xef\xbb\xbf" + FASTA.replace(b"\n", b"\r\n"),
        FASTA.replace(b"\n", b"\r"),
        b"\n; A comment\n" + FASTA.replace(b"\n", b" \t\n\n").rstrip(),
        FASTA.replace(b"TFIS", b"tf is*").replace(b">b", b"> b"),
        FASTA.replace(b"first", "première".encode()),
        FASTA.replace(b"first", "première".encode("latin-1")),
        gzip.compress(FASTA[:15]) + gzip.compress(FASTA[15:]),
        bz2.compress(FASTA),
        lzma.compress(FASTA),
    ],
    ids=range(10),
)
def test_fasta_as_people_save_it(saved, content):
    sequences = io.read_sequences(saved(content))
    assert (sequences.names, list(sequences)) == (("a", "b"), ["MKWVTFIS", "GG"])


@pytest.mark.parametrize(
    "content",
    [
        FASTQ,
        FASTQ.replace(b"\n", b"\r\n") + b"\n",
        FASTQ.replace(b"CG", b"C\nG").replace(b"I+", b"I\n+"),
    ],
)
def test_fastq(saved, content):
    reads = io.read_sequences(saved(content))
    assert (reads.names, list(reads), reads.qualities) == (
        ("a", "b"),
        ["ACGT", "GG"],
        ("@I+I", ">>"),
    )


@pytest.mark.parametrize("content", [b">a\n>b\nAC\n", b"@a\n\n+\n\n@b\nAC\n+\nII"])
def test_an_empty_record_is_kept(saved, content):
    assert list(io.read_sequences(saved(content))) == ["", "AC"]


@pytest.mark.parametrize("content", [FASTQ, gzip.compress(FASTQ)], ids=["plain", "gzip"])
def test_standard_input(monkeypatch, saved, content):
    with saved(content).open("rb") as file:
        monkeypatch.setattr(sys, "stdin", streams.TextIOWrapper(file))
        assert list(io.read_sequences("-")) == ["ACGT", "GG"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no sequences"),
        (b"MKWV\n", "line 1: expected a header"),
        (FASTA.decode().encode("utf-16"), "UTF-8"),
        (FASTA.replace(b"GG", b"G7"), r"position 1 of b \(the record at line 4\) is '7'"),
        (FASTA.replace(b"FI", b"F-"), "position 6 of a .* is '-'"),
        (FASTQ[:-2], "b has 2 letters, but not as many qualities"),
        (FASTQ[:-6], "b has no '[+]' line"),
        (FASTQ.replace(b"@I+I", b"@I+"), "a has 4 letters"),
        (FASTQ + FASTA, "line 9: expected a header that starts with '@'"),
    ],
)
def test_damaged_files(saved, content, message):
    with pytest.raises(InputError, match=message):
        io.read_sequences(saved(content))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_that_is_cut_short_or_corrupt_is_an_error(saved, compress):
    whole = compress("".join(f">{k}\n{t}\n" for k, t in enumerate(datasets.proteins(300))).encode())
    middle = len(whole) // 2
    for content in (whole[:middle], whole[:-3], whole[:middle] + b"\xff" * 9 + whole[middle + 9 :]):
        with pytest.raises(InputError, match="damaged or cut short"):
            io.read_sequences(saved(content))


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"cannot read .*absent\.fa: No such file"):
        io.read_sequences(tmp_path / "absent.fa")


def test_a_stream_is_read_in_parts_and_searched_as_the_whole_file(saved):
    texts = datasets.proteins(60)
    path = saved("".join(f">p{k}\n{text}\n" for k, text in enumerate(texts)))
    whole = align.search(texts[58:], io.read_sequences(path), align.Scoring()).to_frame()
    stream = io.stream_sequences(path)
    with gpustat.config(memory="200kB"):
        assert len(list(stream)) > 1
        assert align.search(texts[58:], stream, align.Scoring()).to_frame().equals(whole)


@pytest.mark.parametrize(
    "content",
    [
        ">x\nAC-G\nT\n>y\nA..GT\n",
        "# STOCKHOLM 1.0\n#=GF ID test\nx AC-\ny A..\n#=GC RF xx.\n\nx GT\ny GT\n//\n",
        "CLUSTAL W (1.83)\n\nx  AC- 2\ny  A.. 1\n   *  \n\nx  GT 4\ny  GT 3\n   **\n",
        "Kalign (2.0) alignment in ClustalW format\n\nx AC-GT\ny A..GT\n",
        "PROBCONS version 1.12 multiple sequence alignment\n\nx\tAC-GT\ny\tA..GT\n",
        "Kalign (3.4.0) multiple sequence alignment\n\nx Albumin  SV=2     AC-\ny 7     A..\n\n"
        "x Albumin  SV=2     GT\ny 7     GT\n",
    ],
)
def test_multiple_alignments(saved, content):
    assert io.read_msa(saved(content)) == {"x": "AC-GT", "y": "A..GT"}


@pytest.mark.parametrize(
    "content",
    [
        "A C G T\n1 -2 -3 0\n-1 4 0 0\n",
        "pos,residue,A,C,G,T\r\n1,A,1,-2,-3,0\r\n2,C,-1,4,0,0\r\n",
        "My motif\n;a;c;g;t\n1;1;\N{MINUS SIGN}2;-3;0\n2;-1;4;0;0\n",
    ],
)
def test_pssm_tables(saved, content):
    profile = io.read_pssm(saved(content, "motif.csv"))
    assert (profile.name, profile.letters, profile.consensus) == ("motif", "ACGT", "AC")
    assert_array_equal(profile.scores, [[1, -2, -3, 0], [-1, 4, 0, 0]])


def test_psiblasts_pssm(saved):
    path = case("align/psiblast") / "msa.pssm"
    profile = io.read_pssm(path)
    assert (profile.letters, profile.consensus) == ("ARNDCQEGHILKMFPSTWYV", "MKWVTFISLLFLFSSAYS")
    assert profile.scores[2, 15:].tolist() == [-3, -3, 12, 2, -3]
    with pytest.raises(InputError, match="cut short"):
        io.read_pssm(saved(path.read_bytes()[:2000]))


HMM = """HMMER3/f [3.3.2 | Nov 2020]
NAME  tiny
LENG  1
ALPH  DNA
HMM          A        C        G        T
            m->m     m->i     m->d     i->m     i->i     d->m     d->d
  COMPO   1.38629  1.38629  1.38629  1.38629
          1.38629  1.38629  1.38629  1.38629
          0.69315  1.38629  1.38629  0.69315  0.69315  0.00000        *
      1   0.69315  1.38629  1.38629        *      1 a - - -
          1.38629  1.38629  1.38629  1.38629
          0.69315  0.69315        *  0.69315  0.69315  0.00000        *
//
"""


def test_hmms(saved):
    model = io.read_hmm(saved(gzip.compress(HMM.replace("\n", "\r\n").encode())))
    assert_allclose(model.emissions, [[0.5, 0.25, 0.25, 0]], atol=1e-5)
    assert_allclose(model.transitions[0], [0.5, 0.25, 0.25, 0.5, 0.5, 1, 0], atol=1e-5)
    # One letter: begin 3/4, odds 2, end 1/2 and finish 3/4, against a null model of 1/4.
    assert_allclose(align.forward(model, ["A", "T"]), [np.log2(2.25), -np.inf], atol=1e-4)
    several = saved(HMM + HMM.replace("tiny", "other"))
    assert [model.name for model in io.read_hmms(several)] == ["tiny", "other"]
    assert io.read_hmm(several, "other").name == "other"


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (io.read_hmm, "", "no model"),
        (io.read_hmm, HMM * 2, "several models"),
        (io.read_hmm, HMM[:-3], "cut short"),
        (io.read_hmm, HMM.replace("HMMER3/f", "HMMER2.0"), "hmmconvert"),
        (io.read_hmm, HMM.replace("LENG  1", "LENG  2"), "LENG is 2"),
        (io.read_hmm, HMM.replace("1   0.69315", "1   0,69315"), "line 10: expected 4 numbers"),
        (io.read_hmm, HMM.replace("1   0.69315", "1   3.69315"), "node 1 do not sum to 1"),
        (io.read_pssm, "", "no line of single letters"),
        (io.read_pssm, "A C G T\n", "no rows"),
        (io.read_pssm, "A C G T\n1 2 3 4\n1 2 3 4\n1 2 3\n", "line 4"),
        (io.read_pssm, "A C G T\n1 2 x 4\n", "line 2"),
        (io.read_pssm, "A C G T\n0.1 0.2 0.3 0.4\n", "whole numbers"),
        (io.read_msa, "# STOCKHOLM 1.0\nx AC\n", "cut short"),
        (io.read_msa, "# STOCKHOLM 1.0\nx AC\n//\n" * 2, "several alignments"),
        (io.read_msa, ">x\nAC\n>x\nAC\n", "x occurs twice"),
        (io.read_msa, "CLUSTAL\n\nx AC\nx AG\n\nx T\nx T\n", "line 4: x occurs twice"),
        (io.read_msa, "# STOCKHOLM 1.0\nx AC\n#=GR x SS ..\nx AG\n//\n", "x occurs twice"),
        (io.read_msa, "CLUSTAL\n\nx AC\ny AG\n\nx T\n", "x has 3 columns, but y has 2"),
        (io.read_msa, "CLUSTAL\n\nx   ACG  TTA\n", "line 3: expected a name and its letters"),
        (io.read_msa, "CLUSTAL\n\nx   ACG TTA\n", "line 3: expected a name and its letters"),
    ],
)
def test_bad_profile_files(saved, reader, content, message):
    with pytest.raises(InputError, match=message):
        reader(saved(content))
