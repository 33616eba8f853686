"""E-values of sequences that are biased, repetitive or of low complexity."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize

from gpustat import align, datasets
from gpustat.align._search import adjustment, repeats
from gpustat.align._sequences.letters import AMINO_ACIDS
from tests.align.cases import (
    DNA,
    PROTEIN,
    assert_cigars_rescore,
    mutated,
    random_text,
    reverse_complement,
    rules,
)
from tests.support import case, expected, fasta

ORDINARY = "".join(letter * round(100 * share) for letter, share in AMINO_ACIDS.items())


def collagen(rng, length):
    return "".join("G" + random_text(rng, 2, "PPPPAAEKRSQD") for _ in range(length // 3))


def coiled_coil(rng, length):
    heptad = "LLIV", "EKAQ", "EKRQ", "LLLA", "EEKQ", "KEAS", "EKRQ"
    return "".join(random_text(rng, 1, heptad[k % 7]) for k in range(length))


def glutamine_tract(rng, length):
    return random_text(rng, length - 40, ORDINARY) + random_text(rng, 40, "QQQQQQQQHP")


def lysine_rich(rng, length):
    return random_text(rng, length, ORDINARY + 20 * "KNI")


def test_ribosomal_proteins_are_found_and_a_shuffled_extensin_finds_nothing():
    folder, truth = case("align/search_composition"), expected("align/search_composition")
    queries, targets = fasta(folder / "queries.fasta"), fasta(folder / "targets.fasta")
    hits = align.search(queries, targets, PROTEIN, top=None, max_evalue=1e-3)
    assert "shuffled_proline_rich" not in hits.query
    assert sorted(hits.target) == sorted(truth["l35"])
    assert_cigars_rescore(hits, map(queries.get, hits.query), map(targets.get, hits.target))
    both = hits.to_frame().merge(pd.DataFrame(truth["blastp_default"]), on=["query", "target"])
    assert len(both) == 26
    assert (both["bits_x"] - both["bits_y"]).abs().median() < 1


@pytest.mark.parametrize("kind", [collagen, coiled_coil, glutamine_tract, lysine_rich])
def test_unrelated_proteins_of_one_kind_are_no_hits_but_each_finds_itself(kind):
    rng = np.random.default_rng(0)
    queries, unrelated = ([kind(rng, 240) for _ in range(count)] for count in (10, 100))
    options = {"top": None, "max_evalue": 1e-3}
    assert len(align.search(queries, unrelated, PROTEIN, composition=False, **options)) > 20
    hits = align.search(queries, queries + unrelated, PROTEIN, **options)
    assert hits.query == hits.target == list(range(10))
    assert hits.evalue.max() < 1e-30


def test_a_domain_counts_beside_a_masked_tract():
    rng = np.random.default_rng(1)
    domain, tract = random_text(rng, 70, ORDINARY), "Q" * 90
    database = {"tract": "MSTNPK" + tract, "domain": mutated(rng, domain, 0.1, ORDINARY)}
    for query in (domain + tract, align.Profile.from_msa([domain + tract] * 2)):
        assert align.search(query, database, PROTEIN, max_evalue=1e-3).target == ["domain"]


@pytest.mark.parametrize("unit", ["A", "CA", "CAG", "GATA", "TTAGGG"])
def test_a_shared_microsatellite_is_no_hit_on_either_strand(device, unit):
    rng, tract = np.random.default_rng(len(unit)), (unit * 36)[:36]
    flank = random_text(rng, 40)
    query = flank + tract + random_text(rng, 30)
    database = {
        "plus": random_text(rng, 20) + tract,
        "minus": reverse_complement(tract + random_text(rng, 20)),
        "flank": reverse_complement(flank),
        "copy": query,
    }
    assert len(align.search([query], database, DNA, max_evalue=1e-4, composition=False)) == 4
    assert align.search([query], database, DNA, max_evalue=1e-4).target == ["copy", "flank"]
    assert "plus" in align.search([tract.replace("T", "U")], database, DNA, max_evalue=1e-4).target


def test_the_repeats_of_dna_profiles_are_masked():
    rng = np.random.default_rng(5)
    texts = [random_text(rng, 50), random_text(rng, 40) + "CAG" * 12]
    profiles = [align.Profile.from_msa([text], DNA) for text in texts]
    database = ["CTG" * 20, reverse_complement(texts[1][:40]), texts[0]]
    assert align.search(profiles, database, DNA, max_evalue=1e-4).target == [2, 1]


@pytest.mark.parametrize("matrix", [("BLOSUM62", 11, 1), ("PAM30", 9, 1)], ids=lambda m: m[0])
def test_every_device_gives_the_same_evalues(device, matrix):
    rng, scoring = np.random.default_rng(2), align.Scoring(*matrix)
    queries = [glutamine_tract(rng, 60), "MKWXVTBFISLLZFLF*", "W" * 12, "XXXX"]
    database = [*queries, *(mutated(rng, text, 0.15, ORDINARY) for text in queries[:2] * 4)]
    hits, on_cpu = (
        align.search(queries, database, scoring, max_evalue=None, device=name).to_frame()
        for name in (None, "cpu")
    )
    assert np.isfinite(hits[["bits", "evalue"]]).all(axis=None)
    pd.testing.assert_frame_equal(hits, on_cpu, check_exact=True)


def test_the_top_hits_are_the_first_of_all():
    rng = np.random.default_rng(3)
    texts = [kind(rng, 90) for kind in (collagen, glutamine_tract, lysine_rich) * 20]
    database = texts + datasets.proteins(20)
    every, top = (
        align.search(texts[:6], database, PROTEIN, top=top, max_evalue=None).to_frame()
        for top in (None, 4)
    )
    pd.testing.assert_frame_equal(top, every.groupby("query").head(4).reset_index(drop=True))


def test_the_adjusted_matrix_is_the_nearest_with_the_pairs_margins():
    scores, background = (
        np.array([[2, -1, -2], [-1, 1, -1], [-2, -1, 3]]),
        np.array([0.3, 0.5, 0.2]),
    )
    lam = brentq(lambda x: background @ np.exp(x * scores) @ background - 1, 0.01, 2)
    implied = np.outer(background, background) * np.exp(lam * scores)
    counts = np.array([[[60, 10, 30]], [[25, 5, 50]]])
    query, target = ((n[0] + 20 * background) / (n.sum() + 20) for n in counts)
    independent = np.outer(query, target)

    def constraints(x):
        joint = np.exp(x).reshape(3, 3)
        information = (joint * np.log(joint / independent)).sum()
        margins = [*(joint.sum(axis=1) - query), *(joint.sum(axis=0) - target)[1:]]
        return [*margins, information - 1.1 * (implied * lam * scores).sum()]

    start = np.log(implied).ravel()
    nearest = minimize(
        lambda x: np.exp(x) @ (x - start),
        start,
        constraints={"type": "eq", "fun": constraints},
        tol=1e-12,
    )
    wanted = (nearest.x.reshape(3, 3) - np.log(independent)) / lam
    assert_allclose(
        adjustment.adjusted_scores(scores, background, lam, *counts)[0], wanted, atol=0.02
    )


def test_repeats_are_those_of_the_dense_hidden_markov_model():
    rng, substitute = np.random.default_rng(4), rules(PROTEIN)[0]
    texts = ["", "M", glutamine_tract(rng, 80) + collagen(rng, 60) + random_text(rng, 40, ORDINARY)]
    periods = np.arange(1, 21)
    moves = np.diag([1 - repeats.START] + [1 - repeats.END] * 20)
    moves[0, 1:] = repeats.START * 0.9**periods / (0.9**periods).sum()
    moves[1:, 0] = repeats.END
    wanted = []
    for text in texts:
        steps = [
            moves
            * [
                1,
                *(
                    k <= i and np.exp(0.3176 * substitute(a, text[i - k % (i + 1)]))
                    for k in periods
                ),
            ]
            for i, a in enumerate(text)
        ]
        forward, backward = [np.eye(21)[0]], [moves[:, 0]]
        for step, last in zip(steps, steps[::-1], strict=True):
            forward, backward = [*forward, forward[-1] @ step], [last @ backward[0], *backward]
        wanted += [f[0] * b[0] < f @ b / 2 for f, b in zip(forward[1:], backward[1:], strict=True)]
    assert 60 < sum(wanted) < 120
    assert repeats.is_repeat(align.Sequences(texts)).tolist() == wanted


@pytest.mark.parametrize("text", ["ATTATAATTAGTATTAACTA", "ACGTTGCAAGCTCATGGTCA", "A" * 9])
def test_dna_is_discounted_by_the_lambda_of_the_pairs_own_letters(text):
    scores = np.array([2 if a == b else -3 for a in text for b in text])
    background = 0.63373  # Of +2/-3, which BLAST prints as 0.634.

    def excess(ratio):
        return np.exp(ratio * background * scores).mean() - 1

    ratio = 0.5 if excess(0.5) > 0 else 1 if excess(1) < 0 else brentq(excess, 0.5, 1)
    hits = align.search([text], [text], DNA, strand="plus")
    assert_allclose(hits.bits, (0.625 * ratio * hits.score - np.log(0.41)) / np.log(2), rtol=1e-4)
