"""Packed databases, descriptions, and the chosen columns of a search's output."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

import gpustat
from gpustat import InputError, align, datasets, io
from gpustat._cli import main
from gpustat.bench._suites import hmm as suite
from gpustat.io._files import lines
from gpustat.io._sequences import packed
from tests.align.cases import DNA, PROTEIN, random_text, reverse_complement
from tests.align.test_search_options import gene

TEXTS = [*datasets.proteins(40), ""]


@pytest.fixture
def fasta(tmp_path):
    records = (f">p{k}  protéine {k} \n{text[:50]}\n{text[50:]}\n" for k, text in enumerate(TEXTS))
    (path := tmp_path / "db.fa").write_text("".join(records), encoding="utf-8")
    return path


def run(capsys, *args):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, args)))
    assert stopped.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("is_fastq", [False, True])
def test_records_may_straddle_the_pieces_of_a_file(monkeypatch, tmp_path, is_fastq):
    rng = np.random.default_rng(0)
    texts = [random_text(rng, n) for n in [*rng.integers(0, 90, 200), 5000]]
    qualities = [random_text(rng, len(text), "@+>I;") for text in texts]
    form = "@r{0} a>b\n{1}\n{2}\n+\n{3}\n{4}\n" if is_fastq else ">r{0}\ta>b\n{1}\n\n{2}\n"
    rows = [(t[:9], t[9:], q[:7], q[7:]) for t, q in zip(texts, qualities, strict=True)]
    text = "".join(form.format(k, *row) for k, row in enumerate(rows))
    (path := tmp_path / "reads").write_text(text)
    monkeypatch.setattr(lines, "PIECE", 37)
    with gpustat.config(memory="25kB"):
        reads = align.Sequences._joined(list(io.stream_sequences(path)))
        path.write_text(text + form.format("", "A", "1", "I", "I"))
        with pytest.raises(InputError, match=f"record at line {text.count(chr(10)) + 1}"):
            list(io.stream_sequences(path))
    assert (list(reads), reads.names[-1], set(reads.descriptions)) == (texts, "r200", {"a>b"})
    assert reads.qualities == (tuple(qualities) if is_fastq else None)


def test_a_packed_database_is_the_one_that_was_packed(fasta):
    with gpustat.config(memory="50kB"):
        io.pack_sequences(fasta, path := fasta.with_suffix(".seqdb"))
    assert len(list(io.stream_sequences(path))) > 3
    again = io.read_sequences(path)
    assert (list(again), again.names[3], again.descriptions[3]) == (TEXTS, "p3", "protéine 3")
    ours, wanted = (
        align.search(TEXTS[38:], db, PROTEIN) for db in (io.stream_sequences(path), again)
    )
    assert ours.to_frame().equals(wanted.to_frame())
    assert ours.description[0] == "protéine 38"
    io.pack_sequences(align.Sequences(["", "MKW"]), path)
    again = io.read_sequences(path)
    assert (list(again), again.names) == (["", "MKW"], None)


def test_files_that_are_not_this_packed_format_are_refused(monkeypatch, tmp_path):
    io.pack_sequences(align.Sequences(["BCDEFGHI"]), path := tmp_path / "db.seqdb")
    whole = path.read_bytes()
    for content in whole[:-20], whole.replace(bytes(range(1, 9)), b"\xff" * 8):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged or cut short"):
            io.read_sequences(path)
    path.write_bytes(whole)
    monkeypatch.setattr(packed, "VERSION", 0)
    with pytest.raises(InputError, match="has version 1"):
        io.read_sequences(path)
    pa.ipc.new_file(str(path), pa.schema({"x": pa.int8()})).close()
    with pytest.raises(InputError, match="not a packed database"):
        io.read_sequences(path)


def test_the_command_searches_a_packed_database(capsys, fasta):
    run(capsys, "pack", fasta, "--out", path := fasta.with_suffix(".seqdb"))
    (reads := fasta.with_name("reads.fa")).write_text(f">read\nG{gene(TEXTS[7][:30])}\n")
    options = "--translate", "--sensitivity", "fast", "--min-identity", 0.9, "--hits-per-target", 2
    printed = run(capsys, "search", reads, path, *options, "--columns", "6 qframe qstart stitle")
    assert printed == "2\t2\tp7 protéine 7\n"


def test_the_tables_of_hmmsearch_show_descriptions(tmp_path):
    model, members = suite.family(40, 2)
    database = align.Sequences(members, ["a", "b"], descriptions=["the\nfirst", ""])
    io.pack_sequences(database, path := tmp_path / "db.seqdb")
    hits = align.hmm_search(model, io.stream_sequences(path))
    for format, columns in ("tblout", 18), ("domtblout", 22):
        rows = [
            line.split(maxsplit=columns) for line in io.format_hmm_hits(hits, format).splitlines()
        ]
        assert {row[0]: row[-1] for row in rows[1:]} == {"a": "the first", "b": "-"}


def test_columns_are_blastns():
    """The expected lines are those of blastn 2.12 with -task blastn -dust no."""
    left, right = "GATTACAGGCTTCAGCTAGGATCC", "ATGCGTACGTTAGCCTAAGTCGAT"
    query = "CCCCCC" + left + "TT" + right
    target = reverse_complement(left + right[:12] + "C" + right[13:]) + "A" * 10 + left[:20]
    database = align.Sequences([target], ["t"], descriptions=["=a\tb"])
    hits = align.search([query], database, DNA, hits_per_target=None, max_evalue=1e-4)
    columns = (
        "qstart qend sstart send sstrand nident positive mismatch gaps qcovhsp qcovs qseq sseq"
    )
    text = io.format_alignments(hits, columns=columns)
    assert text.replace("\t", " ").splitlines() == [
        f"7 56 48 1 minus 47 47 1 2 89 89 {left}TT{right} {left}--ATGCGTACGTTACCCTAAGTCGAT",
        f"7 26 59 78 plus 20 20 0 0 36 89 {left[:20]} {left[:20]}",
    ]
    assert io.format_alignments(hits, columns=["stitle"]) == "t =a%09b\n" * 2
    for options in {"columns": "evalues"}, {"columns": "std", "format": "sam"}:
        with pytest.raises(InputError, match="column"):
            io.format_alignments(hits, **options)


def test_a_packed_database_that_was_compressed_is_refused_by_name(tmp_path):
    io.pack_sequences(align.Sequences(["MKW"]), path := tmp_path / "db.seqdb")
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(InputError, match="packed database, which cannot be compressed"):
        io.read_sequences(path)
