"""The fast search of nucleotides: its seeds, and the regions around them."""

import numpy as np
import pandas as pd
import pytest

import gpustat
from benchmarks import ledger
from gpustat import InputError, align
from gpustat._backend.device import use
from gpustat.align._kernels import seeds
from gpustat.align._kernels.plan import AlignmentPlan
from gpustat.align._kernels.seeds.words import TILE, Thresholds, Words
from gpustat.align._search import seeding
from gpustat.align._sequences.queries import Queries
from tests.align.cases import DNA, mutated, random_text, reverse_complement


def gain(query, target, drop):
    scores = np.cumsum(
        [0] + [2 if a == b != "N" else -3 for a, b in zip(query, target, strict=False)]
    )
    has_dropped = np.append(scores <= np.maximum.accumulate(scores) - drop, True)
    return scores[: has_dropped.argmax()].max()


def plain_seeds(query, masked, target, threshold, drop):
    """The row and column of each. `masked` is the query with N for its masked letters."""
    for i in range(len(query) - 10):
        word, j = masked[i : i + 11], -1
        while "N" not in word and (j := target.find(word, j + 1)) >= 0:
            if i % 32 and j and masked[i - 1] == target[j - 1] != "N":
                continue
            before = gain(query[:i][::-1][:32], target[:j][::-1], drop)
            if before + gain(query[i : i + 43], target[j:], drop) >= threshold:
                yield i, j


def test_seeds_are_the_shared_words_that_reach_their_threshold(device):
    rng = np.random.default_rng(0)
    text = random_text(rng, TILE + 200)
    text = text[:50] + "N" + text[51:]
    queries = [mutated(rng, text[:300], 0.15), "", text[TILE - 70 :], "ACGT", text[20:120]]
    queries += [text[start : start + 11 + start % 7] for start in range(100, 130)]
    targets = ["", text[:110], text[110:], "", "ACG", text[-11:]]
    plan = AlignmentPlan.of(Queries(queries, DNA), align.Sequences(targets), "local")
    is_masked = np.arange(len(plan.queries._codes)) % 97 == 0
    masked = "".join(np.where(is_masked, "N", list("".join(queries))))
    thresholds = Thresholds(
        rng.uniform(8, 16, len(queries)), np.array([0, 12, 20, 0, 0, 9.0]), 31, 8
    )
    wanted, (query_starts, starts) = [], plan.starts
    for q, t in np.ndindex(len(queries), len(targets)):
        term, first = thresholds.targets[t], query_starts[q]
        threshold = min(min(thresholds.queries[q], term) + term, 31)
        for i, j in plain_seeds(queries[q], masked[first:], targets[t], threshold, 8):
            wanted.append(first * starts[-1] + (starts[t] + j) * len(queries[q]) + i)
    with use(device) as chosen:
        find, words = seeds.KERNELS.on(chosen).find, Words.of(plan, is_masked)
        count, cells = find(plan, words, thresholds, len(wanted), chosen)
        assert sorted(cells) == sorted(wanted)
        assert find(plan, words, thresholds, 3, chosen)[0] == count == len(wanted) > 20


def frame(queries, database, sensitivity="fast", **options):
    options = {"max_evalue": 1e-6, "sensitivity": sensitivity} | options
    return align.search(queries, database, DNA, **options).to_frame()


@pytest.mark.parametrize("options", [{}, {"hits_per_target": None}, {"min_query_coverage": 0.8}])
def test_close_relatives_get_the_exact_hits(device, options):
    rng = np.random.default_rng(1)
    repeat, unique = random_text(rng, 70), random_text(rng, 120)
    copies = [mutated(rng, repeat, 0.05) + random_text(rng, 25) for _ in range(4)]
    satellite = unique[:60] + "CA" * 20
    database = [copies[0] + "N" * 30 + reverse_complement(copies[1]) + copies[2], "", satellite]
    database += [copies[3] + unique.replace("T", "U")]
    queries = [repeat, "", reverse_complement(mutated(rng, unique, 0.05)), "N" * 20, "ACG"]
    queries += [unique[20:60] + "CA" * 8 + random_text(rng, 40)]
    exact = frame(queries, database, "exact", device="cpu", **options)
    assert set(exact["strand"]) == {"+", "-"}
    pd.testing.assert_frame_equal(frame(queries, database, **options), exact)


def test_a_region_grows_to_hold_an_alignment_that_has_seeds_only_at_one_end():
    rng = np.random.default_rng(2)
    text = random_text(rng, 2400)
    distant = "".join(reverse_complement(a) if k % 8 == 0 else a for k, a in enumerate(text))
    query = text[:40] + distant[40:700] + distant[750:]
    database = [random_text(rng, 500) + text + random_text(rng, 500)]
    fast = frame([query], database)
    assert fast["query_end"][0] == len(query)
    pd.testing.assert_frame_equal(fast, frame([query], database, "exact"))


@pytest.mark.parametrize("strand", ["plus", "minus", "both"])
def test_blocks_and_parts_change_no_hit(monkeypatch, strand):
    rng = np.random.default_rng(3)
    text = random_text(rng, 700)
    database = [mutated(rng, text, 0.15) for _ in range(20)]
    queries = [text, reverse_complement(text), text[:90], reverse_complement(text[300:380])]
    whole = frame(queries, database, strand=strand, top=12)
    assert len(whole) > 12
    with gpustat.config(memory="100kB"):
        monkeypatch.setattr(seeding, "MAX_SEEDS", 40)
        pd.testing.assert_frame_equal(frame(queries, database, strand=strand, top=12), whole)


@pytest.mark.parametrize("hits_per_target", [1, 2])
@pytest.mark.parametrize("queries", [[], [""], ["ACGTACGTAC"], ["CA" * 40], ["GATTACAGGCTTAACCGT"]])
def test_queries_without_seeds_have_no_hits(queries, hits_per_target):
    assert frame(queries, ["CA" * 60 + "ACGTACGTAC"], hits_per_target=hits_per_target).empty


def test_a_query_whose_seeds_exceed_the_memory_is_refused():
    unit = random_text(np.random.default_rng(4), 40)
    with gpustat.config(memory="1MB"), pytest.raises(InputError, match="use the exact search"):
        frame([unit * 50], [unit * 200])


def test_launches_and_waits_do_not_grow_with_the_reads():
    text = random_text(np.random.default_rng(5), 600)

    def counts(count):
        reads, database = [text[k : k + 50] for k in range(count)], align.Sequences([text])
        with ledger.simulated_h100():
            assert len(frame(reads, database)) == count
            return ledger.record(lambda: frame(reads, database))[0].totals()

    few, many = counts(2), counts(12)
    assert few["launches"] == many["launches"] <= 8
    assert few["waits"] == many["waits"] <= 8
