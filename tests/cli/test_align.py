import gzip
import re

import numpy as np
import pytest

from gpustat import InputError, align, datasets, io
from tests.align.cases import DNA, MODES, PROTEIN, mutated, random_text, reverse_complement
from tests.support import case


@pytest.fixture
def write(tmp_path):
    def save(name, records):
        (tmp_path / name).write_text("".join(f">{k}\n{v}\n" for k, v in records.items()), "utf-8")
        return tmp_path / name

    return save


@pytest.fixture
def mapping(tmp_path, write):
    """Reads of both strands with junk at one end, and one of nothing; and their references."""
    rng = np.random.default_rng(0)
    genomes = {name: random_text(rng, 300) for name in ("chr1", "chr2")}
    reads = {
        "plus": "NNN" + mutated(rng, genomes["chr1"][20:140], 0.03),
        "minus": "NNN" + reverse_complement(mutated(rng, genomes["chr2"][100:220], 0.03)),
        "junk": "N" * 9,
    }
    path = tmp_path / "reads.fq"
    path.write_text("".join(f"@{k}\n{v}\n+\n#{'I' * (len(v) - 1)}\n" for k, v in reads.items()))
    hits = align.search(reads, genomes, DNA, max_evalue=1e-6)
    assert ("".join(hits.strand), hits.gaps.min() > 0) == ("+-", True)
    return ("search", path, write("genome.fa", genomes), "--max-evalue", 1e-6), reads, genomes, hits


def test_proteins_need_no_options(run):
    folder = case("align/haemoglobin")
    status, out, err = run("align", folder / "query.fa", folder / "target.fa")
    assert status == 0
    assert "BLOSUM62, a gap of k costs 11 + 1k), mode global" in err
    assert out.startswith("HBA_HUMAN against HBB_HUMAN: score 282, identity")
    assert re.search(
        r"query +1 MV-LSPADKTNV.* \d+\n +\|\| \|\+\| \+\|\+ \|.*\ntarget +1 MVHLTPEEKSAV", out
    )


def test_a_local_alignment_as_sam(run, write, tmp_path):
    pysam = pytest.importorskip("pysam")
    files = write("q.fa", {"read": "TTGATTACA"}), write("t.fa", {"ref": "CCGATTACACC"})
    assert run("align", *files, "--mode", "local", "--out", tmp_path / "out.sam")[:2] == (0, "")
    fields = pysam.view(str(tmp_path / "out.sam")).split("\t")  # This is samtools.
    assert fields[:6] == ["read", "0", "ref", "3", "255", "2S7M"]


def test_pysam_reads_the_sam(run, mapping, tmp_path):
    pysam = pytest.importorskip("pysam")
    command, reads, genomes, hits = mapping
    assert run(*command, "--out", tmp_path / "out.sam")[0] == 0
    with pysam.AlignmentFile(tmp_path / "out.sam") as file:
        *records, junk = file
    assert (junk.query_name, junk.is_unmapped) == ("junk", True)
    for k, record in enumerate(records):
        assert record.get_forward_sequence() == reads[record.query_name]
        assert list(record.get_forward_qualities()[:2]) == [2, 40]
        assert (record.is_reverse, record.get_tag("AS")) == (k == 1, hits.score[k])
        genome, read = genomes[record.reference_name], record.query_sequence
        columns = record.get_aligned_pairs(matches_only=True)
        assert sum(read[i] == genome[j] for i, j in columns) == hits.matches[k]
        assert record.get_tag("NM") == hits.length[k] - hits.matches[k]


def sam_records(text):
    return [line.split("\t") for line in text.splitlines() if line[0] != "@"]


def test_random_reads_are_unmapped_and_each_read_has_one_primary_line(run, write):
    rng = np.random.default_rng(1)
    genomes = {name: random_text(rng, 2000) for name in ("chr1", "chr2")}
    reads = {"true": genomes["chr2"][50:90]} | {f"r{k}": random_text(rng, 80) for k in range(30)}
    command = "search", write("reads.fa", reads), write("genome.fa", genomes), "--format", "sam"
    hits = align.search(reads, genomes, DNA)
    for text in (run(*command)[1], io.format_alignments(hits, "sam")):
        assert [record[1] for record in sam_records(text)] == ["0"] + ["4"] * 30
    lenient = run(*command, "--max-evalue", 10)[1]
    assert lenient == io.format_alignments(hits, "sam", max_evalue=10)
    primary = [record for record in sam_records(lenient) if int(record[1]) < 256]
    assert [record[0] for record in primary] == [*reads]
    assert sum(record[1] != "4" for record in primary) > 20


@pytest.mark.parametrize("mode", MODES)
def test_align_leaves_random_reads_unmapped_in_sam_alone(run, write, mode):
    rng = np.random.default_rng(4)
    genomes = {name: random_text(rng, 1000) for name in ("chr1", "chr2")}
    reads = {
        "noisy": mutated(rng, genomes["chr2"][500:600], 0.03),
        "adapter": reverse_complement(genomes["chr2"][50:110]) + random_text(rng, 20),
    } | {f"r{k}": random_text(rng, 80) for k in range(20)}
    files = write("reads.fa", reads), write("genome.fa", genomes)
    command = "align", *files, "--all", "--mode", mode, "--strand", "both", "--format"
    records = sam_records(run(*command, "sam")[1])
    assert [record[0] for record in records] == [*reads]
    assert [record[1:3] for record in records] == [["0", "chr2"], ["16", "chr2"]] + [
        ["4", "*"]
    ] * 20
    every = sam_records(run(*command, "sam", "--max-evalue", "inf")[1])
    assert [record[0] for record in every if int(record[1]) < 256] == [*reads]
    assert (
        sum(record[1] != "4" for record in every) == len(run(*command, "paf")[1].splitlines()) > 30
    )
    assert "only to SAM" in run(*command, "paf", "--max-evalue", 1)[2]


def test_reads_are_judged_under_a_scoring_without_statistics(device):
    rng = np.random.default_rng(5)
    gene, edits = random_text(rng, 200), align.Scoring.dna(0, -1, 0, 1)
    reads = [gene[50:90].replace("T", "U"), random_text(rng, 40), ""]
    result = align.pairs(reads, gene, edits, mode="infix", traceback=True)
    assert [line[1] for line in sam_records(io.format_alignments(result, "sam"))] == ["0", "4", "4"]


def test_sam_keeps_the_pairs_that_do_not_map_a_read():
    rng = np.random.default_rng(6)
    gene, other, proteins = random_text(rng, 300), random_text(rng, 280), datasets.proteins(2)
    for query, target, scoring, mode in (
        (other[:18], gene, DNA, "infix"),
        (gene, other[:18], DNA, "local"),
        (other, gene, DNA, "global"),
        (align.Profile.from_msa([other[:40]], DNA), gene, DNA, "local"),
        (*proteins, PROTEIN, "local"),
    ):
        result = align.pairs(query, target, scoring, mode=mode, traceback=True)
        assert sam_records(io.format_alignments(result, "sam"))[0][1] == "0"


def test_adjacent_reads_of_one_name_are_mates():
    gene = random_text(np.random.default_rng(2), 200)
    texts = [gene[:50], reverse_complement(gene[100:150]), "N" * 50, gene[20:70]]
    hits = align.search(align.Sequences(texts, "aabb"), {"ref": gene}, DNA)
    records = sam_records(io.format_alignments(hits, "sam"))
    assert [" ".join(record[:4] + record[6:8]) for record in records] == [
        "a 97 ref 1 ref 101",
        "a 145 ref 101 ref 1",
        "b 69 * 0 ref 21",
        "b 137 ref 21 * 0",
    ]
    for names in ("abab", "aaab"):
        hits = align.search(align.Sequences(texts, names), {"ref": gene}, DNA)
        with pytest.raises(InputError, match="queries 0 and 2 are both called a"):
            io.format_alignments(hits, "sam")


@pytest.mark.parametrize(
    ("name", "start"), [("x.SAM.gz", "@HD"), ("x.tsv.gz", "q\tq\t100.000"), ("x.gz", "q against q")]
)
def test_the_ending_chooses_the_format_and_compression(run, write, tmp_path, name, start):
    file = write("q.fa", {"q": "ACGTTGCA"})
    assert run("align", file, file, "--out", tmp_path / name)[0] == 0
    assert gzip.decompress((tmp_path / name).read_bytes()).decode().startswith(start)


@pytest.mark.parametrize(
    ("name", "format", "message"),
    [
        ("x.bam", "sam", "as .bam"),
        ("x.sam", "paf", "format sam"),
        ("x.tsv", "view", "format blast"),
    ],
)
def test_an_ending_that_would_mislead_is_refused(run, write, tmp_path, name, format, message):
    file, path = write("q.fa", {"q": "ACGTTGCA"}), tmp_path / name
    status, _, err = run("align", file, file, "--out", path, "--format", format)
    assert (status, message in err) == (2, True)
    with pytest.raises(InputError, match=message):
        io.write_alignments(align.pairs("ACGT", "ACGT", DNA, traceback=True), path, format)
    assert not path.exists()


@pytest.mark.parametrize("command", ["align", "search"])
def test_a_gene_against_a_protein_is_refused(run, write, command):
    gene = write("gene.fa", {"gene": random_text(np.random.default_rng(3), 60)})
    protein = case("align/haemoglobin") / "query.fa"
    for files in (gene, protein), (protein, gene):
        status, _, err = run(command, *files)
        assert (status, "like DNA" in err, "--no-check-alphabet" in err) == (2, True, True)
    assert run(command, gene, protein, "--no-check-alphabet")[0] == 0


def test_biopython_reads_the_blast_table(run, mapping, tmp_path):
    search_io = pytest.importorskip("Bio.SearchIO")
    command, _, _, hits = mapping
    status, out, err = run(*command)
    assert (status, "DNA +2/-3" in err, "strand both" in err) == (0, True, True)
    (tmp_path / "hits.tsv").write_text(out)
    with (tmp_path / "hits.tsv").open() as file:
        hsps = [result.hsps[0] for result in search_io.parse(file, "blast-tab")]
    assert [hsp.hit_strand for hsp in hsps] == [1, -1]
    for hsp, row in zip(hsps, hits.to_frame().itertuples(), strict=True):
        assert (hsp.query_id, hsp.hit_id) == (row.query, row.target)
        assert hsp.query_range == (row.query_start, row.query_end)
        assert hsp.hit_range == (row.target_start, row.target_end)
        assert hsp.gapopen_num == len(re.findall("[ID]", row.cigar))
        gapped = sum(map(int, re.findall(r"(\d+)[ID]", row.cigar)))
        assert hsp.aln_span - hsp.mismatch_num - gapped == hits.matches[row.Index]
        wanted = row.evalue, row.bits, 100 * row.identity
        np.testing.assert_allclose((hsp.evalue, hsp.bitscore, hsp.ident_pct), wanted, rtol=1e-3)


def test_paf_describes_the_letters_that_match(run, mapping):
    command, reads, genomes, _ = mapping
    lines = run(*command, "--format", "paf")[1].splitlines()
    assert len(lines) == 2
    for line in lines:
        query, m, q0, q1, strand, target, n, t0, t1, matches, length, _, *tags = line.split("\t")
        assert (int(m), int(n)) == (len(reads[query]), len(genomes[target]))
        part = reads[query][int(q0) : int(q1)]
        query_letters = iter(part if strand == "+" else reverse_complement(part))
        target_letters = iter(genomes[target][int(t0) : int(t1)])
        moves = "".join(int(k) * move for k, move in re.findall(r"(\d+)([MID])", tags[-1]))
        columns = [
            (move == "D" or next(query_letters), move == "I" or next(target_letters))
            for move in moves
        ]
        assert (sum(a == b for a, b in columns), len(columns)) == (int(matches), int(length))
        assert [*query_letters, *target_letters] == []


def test_one_file_against_each_record_of_the_other(run, write):
    two, three = (
        write("2.fa", {"a": "ACGT", "b": "ACG"}),
        write("3.fa", dict.fromkeys("xyz", "ACGT")),
    )
    assert (
        len(run("align", write("1.fa", {"a": "ACG"}), three, "--format", "paf")[1].splitlines())
        == 3
    )
    records = run("align", two, three, "--all", "--format", "sam", "--band", 1)[1].splitlines()[5:]
    assert [record.split("\t")[1] for record in records] == ["0", "256", "256"] * 2
    assert "--all" in run("align", two, three)[2]


@pytest.mark.parametrize(("kind", "file"), [("pssm", "msa.pssm"), ("msa", "msa.fa")])
def test_a_profile_as_the_query(run, write, kind, file):
    records = dict(enumerate(datasets.proteins(5))) | {"albumin": "MKWVTFISLLFLFSSAYSRGVFRR"}
    query = case("align/psiblast") / file
    status, out, _ = run("search", query, write("db.fa", records), "--query-type", kind)
    assert (status, out.split("\t")[:4]) == (0, ["msa", "albumin", "100.000", "18"])


def test_names_cannot_break_a_format(tmp_path):
    pysam = pytest.importorskip("pysam")
    result = align.pairs({"#a\tb\n@é": "ACGT"}, {"*x,(y)": "ACGT"}, DNA, traceback=True)
    assert io.format_alignments(result, "blast").startswith("%23a%09b%0A@é\t*x,(y)\t100.000\t")
    io.write_alignments(result, tmp_path / "out.sam")
    fields = pysam.view(str(tmp_path / "out.sam")).split("\t")
    assert fields[:3] == ["#a%09b%0A%40%C3%A9", "0", "%2Ax%2C%28y%29"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "out.sam").write_text("old")
    twins = align.Sequences(["ACGT", "ACGA"], ["same", "same"])
    with pytest.raises(InputError, match="two targets are called same"):
        io.write_alignments(align.pairs("ACGT", twins, DNA, traceback=True), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--gap-open", "-11"], "gap_open"),
        (["--matrix", "BLOSUM63"], "neither a file nor one of"),
        (["--matrix", "PAM30", "--match", "1"], "either --matrix"),
        (["--match", "1"], "'L', which DNA"),
        (["--strand", "both"], "not for nucleotides"),
        (["--out", "no/such/folder.sam"], "no folder"),
        (["--memory", "lots"], "memory"),
    ],
)
@pytest.mark.parametrize("command", ["align", "search"])
def test_bad_input_is_one_line_and_status_2(run, command, options, message):
    folder = case("align/haemoglobin")
    status, out, err = run(command, folder / "query.fa", folder / "target.fa", *options)
    assert (status, out) == (2, "")
    assert re.fullmatch(f"error: .*{message}.*\n", err)
