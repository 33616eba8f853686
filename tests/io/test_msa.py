"""Multiple alignments are written so that they read back, and PHYLIP is read in every layout."""

import pytest

from gpustat import InputError, align, io

ROWS = {"sp|P1/1-130": "MKwV-" * 26, "7": "-" * 129 + "*", "ünï": "MKWVT" * 26}


@pytest.mark.parametrize(
    ("name", "start"), [("a.fa", ">sp"), ("a.aln", "CLUSTAL"), ("a.STO", "# STOCKHOLM 1.0")]
)
def test_each_format_reads_back(tmp_path, name, start):
    msa = align.MultipleAlignment(
        rows=ROWS, molecule="protein", descriptions={"7": "a\nb"}, device="cpu"
    )
    for path in tmp_path / name, tmp_path / f"{name}.gz":
        io.write_msa(msa, path)
        assert list(io.read_msa(path).items()) == list(ROWS.items())
    assert (text := (tmp_path / name).read_text()).startswith(start)
    assert ("a b" in text) == (start != "CLUSTAL")


def test_clustal_marks_identical_columns():
    lines = io.format_msa({"Homo sapiens": "MKw-T", "b": "MRW-T"}, "clustal").splitlines()
    assert lines[3:] == ["Homo_sapiens   MKw-T", "b              MRW-T", "               * * *"]


@pytest.mark.parametrize(
    ("rows", "name", "format", "message"),
    [
        ({"a b": "M", "a_b": "M"}, "a.fa", None, "by the name 'a_b'"),
        ({"#1": "M"}, "a.sto", None, "by the name '#1'"),
        ({"a": ""}, "a.aln", None, "without columns"),
        ({"a": "MK", "b": "M"}, "a.fa", None, "has 1 columns"),
        (ROWS, "a.sto", "fasta", "cannot be written as .sto"),
        (ROWS, "a.hmm", None, "cannot be written as .hmm"),
        (ROWS, "a.phy", None, "cannot be written as fasta"),
        (ROWS, "a.csv", None, "cannot be written as .csv"),
    ],
)
def test_what_would_not_read_back_is_refused(tmp_path, rows, name, format, message):
    with pytest.raises(InputError, match=message):
        io.write_msa(rows, tmp_path / name, format)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    [
        " 2 8\nhuman ACGTAC?T\nchimpanzee ACGT-CGT\n",
        "2 8 I\nhuman      ACG T\nchimpanzee ACG T\n\n  AC?T\n  -CGT\n",
        "2 8\nhuman ACGT\nAC?T\nchimpanzee\nACGT-CGT\n",
        "2 8\nhuman     ACGTAC?T\nchimpanzeeACGT-CGT\n",
    ],
)
def test_phylip(tmp_path, text):
    (path := tmp_path / "a.phy").write_text(text)
    assert io.read_msa(path) == {"human": "ACGTAC?T", "chimpanzee": "ACGT-CGT"}
    path.write_text(text[:-3])
    with pytest.raises(InputError, match="2 rows of 8 columns"):
        io.read_msa(path)


def test_a_missing_score_of_a_pssm_is_not_filled_by_the_position(tmp_path):
    (path := tmp_path / "site.csv").write_text("pos,A,C,G,T\n1,1,-2,3,\n")
    with pytest.raises(InputError, match="line 2"):
        io.read_pssm(path)


def test_a_word_ahead_of_a_pssms_scores_is_not_its_consensus(tmp_path):
    (path := tmp_path / "site.csv").write_text("pos,A,C,G,T\nNA,0,2,0,0\n2,0,0,2,0\n")
    assert io.read_pssm(path).consensus == "CG"


def test_clustal_in_groups_of_ten(tmp_path):
    (path := tmp_path / "a.aln").write_text("CLUSTAL W\n\na    MKWVTFISLL FL\nb    MKWV-FISLL -L\n")
    assert io.read_msa(path) == {"a": "MKWVTFISLLFL", "b": "MKWV-FISLL-L"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#nexus\nbegin data;\n", "is NEXUS"),
        ("!!AA_MULTIPLE_ALIGNMENT 1.0\n", "is MSF"),
        ("1 2\na MK\n" * 2, "several alignments"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, text, message):
    (path := tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        io.read_msa(path)
