"""Searches with profile HMMs, against hmmsearch's stored tables and against theory."""

import gzip
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from Bio import SearchIO
from numpy.testing import assert_allclose

import gpustat
from benchmarks import ledger
from gpustat import InputError, align, datasets, io
from gpustat._cli import main
from gpustat.align._kernels.hmm import KERNELS
from gpustat.bench._suites import hmm as suite
from tests.support import case, fasta

REPEATS, BIASED = case("align/hmmsearch_repeats"), case("align/hmmsearch_biased")
POSITIONS = list(range(15, 21))


@cache
def inputs(folder):
    return list(io.read_hmms(folder / "profile.hmm.gz")), fasta(folder / "targets.fasta.gz")


def table(text, *key):
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
    return pd.DataFrame(rows).set_index(list(key), drop=False)


def compare(ours, theirs, columns, **tolerance):
    assert_allclose(ours[columns].astype(float), theirs[columns].astype(float), **tolerance)


def compare_hits(hits, path):
    ours, theirs = table(io.format_hmm_hits(hits), 0, 2), table(path.read_text(), 0, 2)
    assert len(ours.index.symmetric_difference(theirs.index)) <= len(theirs) // 15
    ours, theirs = ours.align(theirs, join="inner", axis=0)
    assert ours[3].equals(theirs[3])
    # Where a region is sampled, hmmsearch's own seeds move a weak score by 0.7 bits.
    is_exact, is_strong = theirs[12] == "0", theirs[4].astype(float) <= 1e-3
    compare(ours[is_exact], theirs[is_exact], [5, 6, 8], atol=0.11)
    compare(ours[is_strong], theirs[is_strong], [5], rtol=0.02)
    compare(ours[~is_strong], theirs[~is_strong], [5], atol=0.5)
    compare(ours, theirs, [10, 11, 12], atol=0.11)
    assert_allclose(np.log(ours[4].astype(float)), np.log(theirs[4].astype(float)), 0.02, 0.4)
    for column in 15, 16, 17:
        assert ours[column].astype(int).sum() == pytest.approx(
            theirs[column].astype(int).sum(), 0.1
        )


def compare_domains(hits, path):
    """The positions are hmmsearch's exactly, except in targets that have a sampled region."""
    ours = table(io.format_hmm_hits(hits, "domtblout"), 0, 3, *POSITIONS)
    theirs = table(path.read_text(), 0, 3, *POSITIONS)
    assert len(ours) == pytest.approx(len(theirs), rel=0.1)
    sampled = table(io.format_hmm_hits(hits), 0).loc[lambda rows: rows[12] != "0", 0]
    exact_ours, exact_theirs = (rows[~rows[0].isin(sampled)] for rows in (ours, theirs))
    assert exact_ours.index.equals(exact_theirs.index)
    compare(exact_ours, exact_theirs, [2, 5, 9, 10, 13, 14], atol=0.11)
    compare(exact_ours, exact_theirs, [21], atol=0.011)
    starts = [set(rows.index.droplevel([16, 18, 19, 20])) for rows in (ours, theirs)]
    assert len(starts[0] & starts[1]) >= 0.85 * len(theirs)


def test_hits_domains_and_filters_are_those_of_hmmsearch(real_device):
    hits = align.hmm_search(*inputs(REPEATS))
    compare_hits(hits, REPEATS / "default.tblout")
    compare_domains(hits, REPEATS / "default.domtblout")
    assert (hits.stages.loc[:, "msv":"forward"] == np.loadtxt(REPEATS / "passed.txt")).all(
        axis=None
    )
    assert list(hits.to_frame()) == ["model", "target", "bits", "bias", "evalue"]
    assert hits.domains.equals(pickle.loads(pickle.dumps(hits)).domains)
    gathered = align.hmm_search(*inputs(REPEATS), 1e-200, cutoff="gathering")
    compare_domains(gathered, REPEATS / "cut_ga.domtblout")


def test_biased_targets_are_filtered_or_corrected(real_device):
    hits = align.hmm_search(*inputs(BIASED))
    assert len(hits) == len(hits.domains) == 0
    assert "0 hit(s)" in repr(hits)
    assert hits.stages["msv"].item() > hits.stages["bias"].item()
    for format in "tblout", "domtblout":
        assert io.format_hmm_hits(hits, format).count("\n") == 1
    hits = align.hmm_search(*inputs(BIASED), filters=False)
    assert (hits.stages.loc[:, :"forward"] == 80).all(axis=None)
    compare_hits(hits, BIASED / "max.tblout")
    compare_domains(hits, BIASED / "max.domtblout")
    hits = align.hmm_search(*inputs(BIASED), filters=False, null2=False)
    compare_hits(hits, BIASED / "max_nonull2.tblout")


@pytest.mark.parametrize("nodes", [1, 31, 64, 130, 290, 420])
def test_the_gpu_agrees_at_every_width_of_a_band(cuda, nodes):
    model, (member,) = suite.family(nodes, 1)
    noise, end = datasets.proteins(1)[0], member[-34:]
    targets = [noise[:36], "", end[:12] + "X*" + end[:9], end[:15] + end[18:], "W"]
    targets += [member[:18] + "GSG" + member[18:28] + member[2:24]] * (nodes == 64)
    ours, theirs = (align.hmm_search(model, targets, device=name) for name in ("cuda", "cpu"))
    assert ours.stages.equals(theirs.stages)
    pd.testing.assert_frame_equal(ours.domains, theirs.domains, rtol=1e-3, atol=1e-3)
    assert_allclose(ours.bits, theirs.bits, atol=1e-3)
    assert nodes == 1 or ours.alignment(0) == theirs.alignment(0)


def test_domains_are_where_they_were_planted():
    model, (first, second) = suite.family(100, 2)
    noise = datasets.proteins(1)[0]
    gapped = second[:30] + second[38:80] + "pgpgpgp" + second[80:]
    hits = align.hmm_search(model, [noise, noise[:40] + first + gapped + noise[40:60]])
    domains = hits.domains
    assert domains["target"].tolist() == [1, 1]
    assert_allclose(domains[["envelope_start", "envelope_end"]], [[40, 140], [140, 239]], atol=2)
    assert hits.alignment(0)[10:90] == first[10:90]
    assert hits.alignment(1).count("-") == pytest.approx(8, abs=2)
    assert sum(map(str.islower, hits.alignment(1))) == 7


def test_a_score_far_beyond_single_precision_and_many_repeats():
    model, members = suite.family(300, 30)
    hits = align.hmm_search(model, ["".join(members)])
    assert len(hits.domains) == 30
    assert hits.bits + hits.bias == pytest.approx(align.forward(model, ["".join(members)]), 1e-4)
    assert hits.evalue == 0


def test_parts_threads_and_symbols_change_nothing():
    models, targets = inputs(REPEATS)
    whole = align.hmm_search(models, targets, 1e-12)
    with gpustat.config(memory="600kB", threads=2):
        streamed = align.hmm_search(
            models, io.stream_sequences(REPEATS / "targets.fasta.gz"), 1e-12
        )
    symbols = align.hmm_search(models, {k: list(v.lower()) for k, v in targets.items()}, 1e-12)
    for other in streamed, symbols:
        assert other.domains.equals(whole.domains)
        assert other.stages.equals(whole.stages)
        assert other.alignment(9) == whole.alignment(9)
    larger = align.hmm_search(models, targets, None, database_size=1000 * len(targets))
    assert larger.evalue[0] == pytest.approx(1000 * whole.evalue[0], abs=0)


def test_a_stage_can_be_switched_off():
    passed = align.hmm_search(*inputs(BIASED), filters={"bias": False, "Viterbi": 1}).stages
    assert 80 > passed["msv"].item() == passed["viterbi"].item() > passed["forward"].item()


def test_simulated_statistics_are_near_those_of_hmmbuild():
    for model in inputs(REPEATS)[0]:
        bare = align.ProfileHMM(model.letters, model.emissions, model.transitions)
        (ours,), theirs = align.hmm_search(bare, ["MKV"]).statistics, model.statistics
        for kind in "msv", "viterbi", "forward":
            assert_allclose(getattr(ours, kind)[0], getattr(theirs, kind)[0], atol=0.7)
            assert_allclose(getattr(ours, kind)[1], getattr(theirs, kind)[1], atol=0.002)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": "family.hmm"}, "read_hmms"),
        ({"models": []}, "no models"),
        ({"database": ["", ""]}, "are empty"),
        ({"database": ["ACGT" * 20]}, "like DNA"),
        ({"cutoff": "gathering"}, "no gathering cutoff"),
        ({"filters": {"ssv": 0.1}}, "a stage of filters"),
        ({"filters": {"msv": 2}}, "from 0 to 1"),
        ({"max_domain_evalue": -1}, "max_domain_evalue"),
        ({"database_size": 0}, "positive"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        align.hmm_search(**{"models": suite.family(5, 0)[0], "database": ["MKV"]} | arguments)


def test_a_models_header_is_read_in_each_spelling(tmp_path):
    text = gzip.decompress((BIASED / "profile.hmm.gz").read_bytes()).decode()
    (path := tmp_path / "model.hmm").write_text(text.replace("25.00 25.00", "25.00 20.50;"))
    model = io.read_hmm(path)
    assert (model.accession, model.cutoffs["gathering"]) == ("PF04731.3", (25, 20.5))
    assert model.statistics.forward == (-3.8038, 0.71021)
    path.write_text(text.replace("-3.8038", "-3,8038"))
    with pytest.raises(InputError, match="line 20: expected two numbers"):
        io.read_hmm(path)


def test_biopython_reads_the_commands_tables(tmp_path, capsys):
    files = [str(REPEATS / name) for name in ("profile.hmm.gz", "targets.fasta.gz")]
    by_hit, by_domain = tmp_path / "hits.tbl", tmp_path / "domains.tbl"
    for options in ["--tblout", str(by_hit), "--domtblout", str(by_domain)], []:
        with pytest.raises(SystemExit, match="0"):
            main(["hmmsearch", *files, "--cut_ga", *options])
    assert capsys.readouterr().out == by_hit.read_text()
    hits = align.hmm_search(*inputs(REPEATS), cutoff="gathering")
    read = [hit for query in SearchIO.parse(by_hit, "hmmer3-tab") for hit in query]
    assert [[h.query_id, h.id] for h in read] == hits.to_frame().to_numpy()[:, :2].tolist()
    assert_allclose([hit.bitscore for hit in read], hits.bits, atol=0.051)
    read = [hsp for query in SearchIO.parse(by_domain, "hmmsearch3-domtab") for hsp in query.hsps]
    positions = [[*hsp.query_range, *hsp.hit_range, hsp.env_start, hsp.env_end] for hsp in read]
    assert positions == hits.domains.loc[:, "model_start":"envelope_end"].to_numpy().tolist()


def test_a_small_search_stays_on_the_cpu(cuda, monkeypatch):
    for name in "score", "run_filters":
        monkeypatch.delattr(KERNELS.cuda, name)
    model, members = suite.family(30, 2)
    assert align.hmm_search(model, members, device="auto").device == "cpu"
    assert align.forward(model, members, device="auto").min() > 20


@pytest.mark.usefixtures("simulator")
def test_requests_of_the_gpu_do_not_grow_with_the_targets():
    model, members = suite.family(24, 6)

    def counts(copies):
        texts = [members[0] + members[1][2:], members[2], "MKVLAAGIST"] * copies
        with ledger.simulated_h100():
            align.hmm_search(model, database := align.Sequences(texts))
            return ledger.record(lambda: align.hmm_search(model, database))[0].totals()

    few, many = counts(1), counts(4)
    for kind, limit in {"launches": 8, "waits": 8, "copies": 13}.items():
        assert few[kind] == many[kind] <= limit, kind


def test_dna_under_a_protein_model_is_told_to_be_translated():
    with pytest.raises(InputError, match="is for proteins; translate them first"):
        align.hmm_search(inputs(REPEATS)[0], ["ACGT" * 9])
