"""Building, saving and iterating profile HMMs, against HMMER's stored models and tables."""

import pickle
from dataclasses import astuple
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpustat import InputError, align, io
from gpustat._cli import main
from gpustat.align._hmm.alphabets import background
from tests.support import case, fasta

FOLDER, TARGETS = case("align/hmmbuild"), case("align/hmmsearch_repeats") / "targets.fasta.gz"
from_msa = align.ProfileHMM.from_msa


@cache
def seed(name="fn3"):
    return io.read_msa(FOLDER / f"{name}.afa.gz")


def query():
    return "".join(filter(str.isalpha, next(iter(seed().values()))))


def assert_finds_the_same(hits, program, tolerance):
    rows = map(str.split, (FOLDER / f"{program}.tblout").read_text().splitlines())
    theirs = {row[0]: float(row[5]) for row in rows if float(row[4]) <= 1e-3}
    ours = hits.to_frame().set_index("target")
    assert_allclose(ours["bits"][list(theirs)], list(theirs.values()), rtol=tolerance)
    assert abs((ours["evalue"] <= 1e-3).sum() - len(theirs)) <= 1


@pytest.mark.parametrize("name", ["fn3", "dna"])
def test_the_model_is_hmmbuilds(name):
    ours, theirs = from_msa(seed(name)), io.read_hmm(FOLDER / f"{name}.hmm.gz")
    assert (ours.letters, ours.sequences) == (theirs.letters, theirs.sequences)
    assert ours.effective_sequences == pytest.approx(theirs.effective_sequences, rel=0.01)
    # hmmbuild leaves out a fragment's last letter, and the DNA's fragments end at node 31.
    differing = np.flatnonzero(abs(ours.emissions - theirs.emissions).max(axis=1) > 3e-3)
    assert differing.tolist() == ([31] if name == "dna" else [])
    assert_allclose(ours.transitions, theirs.transitions, atol=2e-3)
    assert_allclose(astuple(ours.statistics), astuple(theirs.statistics), atol=0.6)


@pytest.mark.parametrize(("name", "nodes"), [("fn3", 30), ("fn3", 700), ("dna", 30), ("dna", 700)])
def test_random_sequences_get_as_many_hits_as_the_evalues_promise(name, nodes):
    rng, rows = np.random.default_rng(1), np.array([list(row) for row in seed(name).values()])
    columns = rng.choice(np.flatnonzero(np.char.isalpha(rows).mean(axis=0) > 0.7), nodes)
    model = from_msa(map("".join, rows[:, columns]))
    shares = background(model.letters)
    letters = rng.choice(list(model.letters), (4000, 250), p=shares / shares.sum())
    location, slope = model.statistics.forward
    bits = align.forward(model, letters.view("U250").ravel().tolist())
    assert 50 < (len(bits) * np.exp(-slope * (bits - location)) <= 80).sum() < 125


def test_a_built_model_and_a_single_protein_find_what_hmmer_does():
    assert_finds_the_same(align.hmm_search(from_msa(seed()), fasta(TARGETS)), "hmmsearch", 0.02)
    assert_finds_the_same(align.hmm_search(from_msa([query()]), fasta(TARGETS)), "phmmer", 0.02)


def test_an_iterated_search_finds_what_jackhmmer_does():
    hits = align.iterated_search(query(), fasta(TARGETS))
    assert_finds_the_same(hits, "jackhmmer", 0.1)
    assert len(hits.model) == len(query())
    assert hits.rounds["new"].tolist() == [1, 8, 4, 0, 0]  # As jackhmmer reports.
    for database in io.stream_sequences(TARGETS), iter(io.stream_sequences(TARGETS)):
        assert align.iterated_search(query(), database).rounds.equals(hits.rounds)
    strict = pickle.loads(pickle.dumps(align.iterated_search(query(), fasta(TARGETS), 1e-20)))
    assert strict.bits.tolist() == hits.bits[hits.evalue <= 1e-20].tolist()
    assert not hits.converged
    assert align.iterated_search(query(), fasta(TARGETS), iterations=20).converged
    assert len(align.iterated_search(query(), ["MKVLAAGIST"]).rounds) == 1


def test_the_rows_of_the_domains_are_their_letters():
    targets = fasta(TARGETS)
    rows = align.hmm_search(model := from_msa(seed()), targets).to_msa()
    assert len(rows) > 20
    assert len(set(map(len, rows.values()))) == 1
    for label, row in rows.items():
        name, _, span = label.rpartition("/")
        first, last = map(int, span.split("-"))
        assert "".join(filter(str.isalpha, row)).upper() == targets[name][first - 1 : last]
        assert sum(letter.isupper() or letter == "-" for letter in row) == len(model)
    with pytest.raises(InputError, match="distinct names"):
        align.hmm_search(model, align.Sequences([query()] * 2, "aa")).to_msa()


def test_case_gaps_and_empty_rows_do_not_matter():
    plain = from_msa(["GAT-ACA", "GATTACA", "GCT-AC-"])
    other = from_msa({"a": "gau.aca.", "b": "GAUUACA~", "none": "--------", "c": "GCU-AC--"})
    assert (plain.letters, other.letters, other.sequences) == ("ACGT", "ACGU", 3)
    assert_allclose(other.emissions, plain.emissions)
    assert from_msa(["GATTACA"], alphabet="protein").consensus == "GATTACA"
    assert len(from_msa(["MKX*", "XXXX"])) == 3


def test_a_stop_is_no_node_and_a_query_keeps_its_positions():
    assert len(from_msa(["MKWVTF*", "MKWITF*"])) == 6
    hits = align.iterated_search(f"{query()[:40]}*{query()[41:]}*", [query()])
    assert (len(hits.model), hits.model.sequences) == (len(query()), 2)


def test_a_saved_model_is_read_back_whole_and_laid_out_as_hmmers(tmp_path):
    model = from_msa(seed(), "type 3")
    model.accession, model.cutoffs = "PF00041.20", {"gathering": (8, 7.25)}
    bare = align.ProfileHMM("ACGU", np.eye(4), [[1, 0, 0, 1, 0, 1, 0]] * 5, name=7)
    io.write_hmm([model, bare], path := tmp_path / "two.hmm")
    first, second = io.read_hmms(path)
    assert (first.name, first.accession, first.cutoffs) == ("type_3", "PF00041.20", model.cutoffs)
    assert_allclose(astuple(first.statistics), astuple(model.statistics), atol=1e-4)
    for read, saved in (first, model), (second, bare):
        assert_allclose(read.emissions, saved.emissions, rtol=1e-5)
        assert_allclose(read.transitions, saved.transitions, rtol=1e-5)
    body = path.read_text().split("COMPO")[1].splitlines()[1 : 3 + 3 * len(model)]
    assert [len(line.split()) for line in body] == [20, 7] + [26, 20, 7] * len(model)


def test_the_command_takes_an_alignment_or_iterates_from_a_sequence(tmp_path, capsys):
    def run(source, *options, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            main(["hmmsearch", str(source), str(TARGETS), *map(str, options)])
        return capsys.readouterr()

    hits = align.hmm_search(from_msa(seed(), "fn3"), io.read_sequences(TARGETS))
    assert run(FOLDER / "fn3.afa.gz").out == io.format_hmm_hits(hits)
    (path := tmp_path / "query.fa").write_text(f">q\n{query()}\n")
    hits = align.iterated_search({"q": query()}, io.read_sequences(TARGETS), iterations=2)
    assert run(path, "-N", 2, "--save-hmm", tmp_path / "q.hmm").out == io.format_hmm_hits(hits)
    assert io.read_hmm(tmp_path / "q.hmm").sequences == hits.model.sequences
    assert "align the sequences first" in run(TARGETS, status=2).err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: from_msa([]), "list or dict of aligned texts"),
        (lambda: from_msa("family.sto"), "io.read_msa"),
        (lambda: from_msa(["", ""]), "no letters"),
        (lambda: from_msa(["--", ".."]), "no letters"),
        (lambda: from_msa({"a": "MKW", "b": "MK"}), "row b of the alignment has 2 columns"),
        (lambda: from_msa({"a": "MKW", "b": "M1W"}), "column 1 of row b is '1'"),
        (lambda: from_msa(["MKF"], alphabet="dna"), "hold F"),
        (lambda: align.iterated_search("", ["MKW"]), "query is empty"),
        (lambda: align.iterated_search(["MKW", "MKF"], ["MKW"]), "one sequence, not 2"),
        (lambda: align.iterated_search("MKW", ["MKW"], iterations=0), "iterations must be"),
        (lambda: io.write_hmm("model", "model.hmm"), "must be ProfileHMMs"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
