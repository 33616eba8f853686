"""The command msa."""

import pytest

from gpustat import io

FASTA = ">a serum albumin\nMKWVTFISLL\nflfss*\n>b\nMKW--VFISLLFLFSS*\n>none\n"
ROWS = {"a": "MKWVTFISLLflfss*", "b": "MKWV-FISLLFLFSS*", "none": "-" * 16}

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def family(tmp_path):
    (path := tmp_path / "family.fa").write_text(FASTA)
    return path


def test_the_alignment_is_printed_with_the_letters_and_headers_of_the_input(run, family):
    status, output, errors = run("msa", family)
    assert (status, "3 protein sequence(s) in 16 columns" in errors) == (0, True)
    assert output.splitlines() == [
        ">a serum albumin",
        ROWS["a"],
        ">b",
        ROWS["b"],
        ">none",
        "-" * 16,
    ]


def test_the_name_of_the_output_gives_its_format(run, family):
    assert run("msa", family, "--out", out := family.with_suffix(".aln"))[0] == 0
    assert (out.read_text()[:7], io.read_msa(out)) == ("CLUSTAL", ROWS)
    assert run("msa", out, "--format", "stockholm")[1] == io.format_msa(ROWS, "stockholm")


def test_a_repeated_name_is_refused(run, family):
    family.write_text(FASTA + ">b\nMK\n")
    status, _, errors = run("msa", family)
    assert (status, "line 7: b occurs twice" in errors) == (2, True)
