"""Sequences of one kind under a scoring for the other."""

import numpy as np
import pytest

from gpustat import DataWarning, InputError, align, datasets
from gpustat.align._sequences.letters import AMINO_ACIDS, LETTERS
from tests.align.cases import DNA, PROTEIN, random_text

GENE = random_text(np.random.default_rng(0), 90)
ALPHA = datasets.haemoglobin()[0]
ONLY_IUPAC = "MKWVTHSRYDAGSKMRVWDHS"


def hmm(letters):
    emissions = np.full((3, len(letters)), 1 / len(letters))
    return align.ProfileHMM(letters, emissions, [[0.8, 0.1, 0.1, 0.5, 0.5, 0.5, 0.5]] * 4)


def calls(fitting, wrong, scoring):
    """Every way to bring the `wrong` text under this scoring, where it meets a `fitting` one."""
    profile = align.Profile.from_msa([fitting], scoring)
    for function in (align.pairs, align.scores, align.search):
        for queries, targets in (wrong, fitting), (fitting, wrong), (profile, wrong):
            yield lambda f=function, q=queries, t=targets: f(q, t, scoring)
    yield lambda: align.Profile.from_msa([wrong, wrong], scoring)
    model = hmm("ACGT" if "DNA" in scoring.matrix.name else "".join(AMINO_ACIDS))
    for function in (align.forward, align.viterbi):
        yield lambda f=function: f(model, [wrong], check_alphabet=scoring.check_alphabet)


@pytest.mark.parametrize("text", [GENE, GENE.lower().replace("t", "u"), GENE + "NNRY" + 40 * "X"])
def test_nucleotides_are_refused_under_a_protein_scoring(text):
    for call in calls(ALPHA, text, PROTEIN):
        with pytest.raises(InputError, match=r"like DNA or RNA.*check_alphabet=False"):
            call()


def test_proteins_are_refused_under_a_dna_scoring():
    for call in calls(GENE, ONLY_IUPAC, DNA):
        with pytest.raises(InputError, match=r"like protein.*check_alphabet=False"):
            call()
    with pytest.raises(InputError, match="BLOSUM62 for proteins"):
        align.scores([ALPHA], [GENE], DNA)


def test_the_check_can_be_turned_off():
    for call in calls(ALPHA, GENE, align.Scoring(check_alphabet=False)):
        assert call() is not None
    with pytest.warns(DataWarning, match="scored as N"):
        table = align.scores(
            [ONLY_IUPAC], ["T"], align.Scoring.dna(check_alphabet=False), mode="local"
        )
    assert table.tolist() == [[2]]


def test_one_gene_among_proteins_is_named_unless_they_are_a_database():
    mixed = {"alpha": ALPHA, "gene": GENE}
    with pytest.raises(InputError, match=r"queries: sequence 1 \(gene\) looks like DNA"):
        align.search(mixed, [ALPHA], PROTEIN)
    assert align.search([ALPHA], mixed, PROTEIN).target[0] == "alpha"


@pytest.mark.parametrize("text", ["GATTACA", "GAGAGT" * 20, "A" * 60, "N" * 60])
def test_peptides_and_proteins_of_few_letters_pass(text):
    assert align.pairs(text, text, PROTEIN, traceback=True).cigar == [f"{len(text)}M"]


def test_degenerate_primers_pass():
    with pytest.warns(DataWarning, match="scored as N"):
        assert align.pairs("GARTAYGGNWSNMGNTGG", "GAATACGGATCACGATGG", DNA).score == [
            2 * 10 - 3 * 8
        ]


def test_a_matrix_for_all_letters_suits_dna_too():
    identity = align.Scoring(align.Matrix(LETTERS, 2 * np.eye(len(LETTERS)) - 1), 0, 1)
    assert align.pairs(GENE, GENE, identity).score == [90]
    assert align.distances(align.Sequences([GENE, GENE[1:]]))[0, 1] == 1
