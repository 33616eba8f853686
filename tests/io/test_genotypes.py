import gzip

import numpy as np
import pandas as pd
import pysam
import pytest
from numpy.testing import assert_array_equal

import gpustat
from gpustat import DataWarning, InputError, datasets, io
from tests.oracles.genomic import random_calls
from tests.support import case

CALLS = random_calls(np.random.default_rng(1), 38, 110, 0.1)
IDS, MARKERS = [f"{i:03}" for i in range(1, 39)], [f"m{j}" for j in range(110)]
TABLE = pd.DataFrame(CALLS, pd.Index(IDS, name="id"), MARKERS)
WHOLE = TABLE.astype("Int8")
DIGITS = ["".join(map(str, row)) for row in TABLE.fillna(5).astype(int).to_numpy()]
STRINGS = "".join(f"{id:>8}  {row}\n" for id, row in zip(IDS, DIGITS, strict=True))


def assert_same(genotypes, markers=MARKERS):
    assert list(genotypes.ids) == IDS
    assert markers is None or list(genotypes.markers.index) == markers
    assert_array_equal(genotypes.to_frame(), CALLS)


def read(tmp_path, text, name="genotypes.txt", **options):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    return io.read_genotypes(tmp_path / name, **options)


@pytest.fixture
def bed(tmp_path):
    bed_reader = pytest.importorskip("bed_reader")
    properties = {"iid": IDS, "sid": MARKERS, "chromosome": ["X"] * 110, "bp_position": range(110)}
    bed_reader.to_bed(tmp_path / "a.b.bed", CALLS, properties)
    return tmp_path / "a.b.bed"


def vcf(cells):
    head = "##fileformat=VCFv4.2\n##contig=<ID=1>\n"
    for name, kind in (("GT", "String"), ("DP", "Integer")):
        head += f'##FORMAT=<ID={name},Number=1,Type={kind},Description="">\n'
    head += "\t".join(
        ["#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT", *IDS[: len(cells[0])]]
    )
    others = ",".join("C" + "T" * length for length in range(12))
    rows = [[f"1\t{j + 1}\t.\tA\t{others}\t.\t.\t.\tGT:DP", *row] for j, row in enumerate(cells)]
    return "\n".join([head, *map("\t".join, rows)]) + "\n"


def test_plink_as_bed_reader_writes_it(bed):
    for path in (bed, bed.with_suffix(""), bed.with_suffix(".fam"), str(bed)):
        assert_same(io.read_genotypes(path))
    assert io.read_genotypes(bed).markers.iloc[9, :2].tolist() == ["X", 9]
    pytest.importorskip("bed_reader").to_bed(bed, CALLS, {"iid": IDS}, major="individual")
    assert_same(io.read_genotypes(bed), None)


def test_the_wheat_example_is_the_reference_case():
    genotypes = io.read_genotypes(case("mixed/wheat_gblup") / "geno.bed")
    pd.testing.assert_frame_equal(genotypes.to_frame(), datasets.wheat()[1].to_frame())


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        (".bed", lambda data: data[:-7], "cut short"),
        (".bed", lambda data: b"id," + data[3:], "does not start as"),
        (".bim", lambda data: data.partition(b"\n")[2], "109 markers"),
        (".fam", lambda data: data.partition(b"\n")[2], "calls beyond the 37 lines"),
        (".fam", lambda data: b"0 x 0 0 0 0\n" * 3 + data, "41 animals"),
        (".fam", lambda data: data.replace(b"002", b"001"), "'001' is genotyped twice"),
        (".fam", lambda data: data.replace(b"002", b"0 2"), "line 2 has 7 field"),
        (".bim", lambda data: data.replace(b"\t99\t", b"\t9.900\t"), "100 is at '9.900'"),
        (".fam", lambda data: b"", "is empty"),
    ],
)
def test_damaged_plink_files(bed, suffix, change, message):
    bed.with_suffix(suffix).write_bytes(change(bed.with_suffix(suffix).read_bytes()))
    with pytest.raises(InputError, match=message):
        io.read_genotypes(bed)


def test_a_file_beyond_the_memory_budget_is_refused(bed):
    with gpustat.config(memory=1000), pytest.raises(InputError, match="memory budget"):
        io.read_genotypes(bed)


def test_vcf_as_htslib_reads_it(tmp_path):
    kinds = ["0/0", "0|1", "1/0:7", "1|1:12", "./.", ".", "./1", "0", "1:3", "2/0", "1/11", ".:4"]
    cells = np.random.default_rng(2).choice(kinds, (70, 38)).tolist()
    genotypes = read(tmp_path, vcf(cells), "a.vcf")
    with pysam.VariantFile(tmp_path / "a.vcf") as file:
        alleles = [[sample["GT"] for sample in record.samples.values()] for record in file]
    wanted = [
        [np.nan if None in gt else 2 * gt.count(number) / len(gt) for gt in row]
        for row in alleles
        for number in range(1, 13)
    ]
    assert_array_equal(genotypes.to_frame().T, wanted)
    site = genotypes.markers.loc["1:5", ["allele", "other"]]
    assert site[:2].to_numpy().tolist() == [["C", "A"], ["CT", "A"]]
    pysam.tabix_compress(str(tmp_path / "a.vcf"), str(tmp_path / "a.vcf.gz"))
    assert_array_equal(io.read_genotypes(tmp_path / "a.vcf.gz").to_frame().T, wanted)


@pytest.mark.parametrize(
    ("text", "has_names"),
    [
        (STRINGS, False),
        ("Herd 7, chip 2\n\nID Calls\n" + STRINGS.replace("\n", "\r\n\r\n"), False),
        (TABLE.to_csv(), True),
        (TABLE.to_csv(sep=";", decimal=",", na_rep="NA"), True),
        ("\ufeffWheat 2026\n\n" + WHOLE.to_csv(sep="\t", na_rep="."), True),
        ("Wheat" + "," * 110 + "\n" + WHOLE.to_csv(lineterminator=",\n", na_rep="-9"), True),
        (WHOLE.to_csv(sep=" ", na_rep="NA", index_label=False), True),
        (WHOLE.to_csv(sep=" ", na_rep="9", header=False), False),
        (WHOLE.to_csv(header=False), False),
    ],
    ids=range(9),
)
def test_rows_of_animals_as_people_save_them(tmp_path, text, has_names):
    assert_same(read(tmp_path, text), MARKERS if has_names else None)
    assert_same(read(tmp_path, text, "genotypes.gz"), MARKERS if has_names else None)


def test_plinks_additive_table(tmp_path):
    family = pd.DataFrame(
        {"FID": "f", "IID": IDS, "PAT": 0, "MAT": 0, "SEX": 1, "PHENOTYPE": -9}, IDS
    )
    text = family.join(WHOLE.add_suffix("_G")).to_csv(sep=" ", na_rep="NA", index=False)
    assert_same(genotypes := read(tmp_path, text))
    assert set(genotypes.markers["allele"]) == {"G"}


@pytest.mark.parametrize("separator", [" ", "\t"])
@pytest.mark.parametrize("with_dominance", [False, True])
@pytest.mark.parametrize("with_others", [False, True])
def test_each_kind_of_raw_file(tmp_path, separator, with_dominance, with_others):
    """The headings are those that PLINK 1.9 and 2 write for A, AD and include-alt."""
    markers = [
        ("rs1", "C", "A"),
        ("snp_2_b", "0", "G"),
        ("1:9;x", "A", "C,G"),
        ("sv", "<DEL:ME_1>", "A"),
        ("x_HET", "AT", "<INS_1>"),
    ]
    columns = {"FID": 0, "IID": IDS, "PAT": 0, "MAT": 0, "SEX": 1, "PHENOTYPE": -9}
    for (name, allele, other), calls in zip(markers, WHOLE.to_numpy().T, strict=False):
        columns[f"{name}_{allele}" + f"(/{other})" * with_others] = calls
        if with_dominance:
            columns[f"{name}_HET"] = calls % 2
    text = pd.DataFrame(columns).to_csv(sep=separator, na_rep="NA", index=False)
    genotypes = read(tmp_path, text, "a.raw")
    assert_array_equal(genotypes.to_frame(), CALLS[:, :5])
    described = genotypes.markers.filter(["allele", "other"]).itertuples(name=None)
    assert list(described) == [marker[: 2 + with_others] for marker in markers]


def test_a_fam_file_with_gemmas_further_phenotypes(bed):
    fam = bed.with_suffix(".fam")
    fam.write_text(fam.read_text().replace("\n", "\t0.22\tNA\t1\n"))
    assert_same(io.read_genotypes(bed))


def test_a_last_animal_that_looks_like_padding_is_read(bed):
    fam = bed.with_suffix(".fam")
    fam.write_text(fam.read_text() + "0 reference 0 0 0 0\n")
    with pytest.warns(DataWarning, match="no more lines than"):
        calls = io.read_genotypes(bed).to_frame()
    assert_array_equal(calls, [*CALLS, [2] * 110])


@pytest.mark.parametrize("suffix", [".fam", ".raw"])
def test_one_id_in_two_families(bed, suffix):
    rows = [f"{'AB'[i % 2]} {i // 2 + 1} 0 0 1 -9" for i in range(38)]
    if suffix == ".raw":
        rows = ["FID IID PAT MAT SEX PHENOTYPE rs1_A", *(f"{row} 1" for row in rows)]
    (path := bed.with_suffix(suffix)).write_text("\n".join(rows))
    with pytest.raises(InputError, match=r"'1' is in the families 'A' and 'B'.*family_ids=True"):
        io.read_genotypes(path)
    assert io.read_genotypes(path, family_ids=True).ids[:3].tolist() == ["A_1", "B_1", "A_2"]


def test_filters(tmp_path):
    filtered = read(tmp_path, TABLE.to_csv(), maf=0.2, call_rate=0.9)
    wanted = (abs(TABLE.mean() - 1) <= 0.6) & (TABLE.notna().mean() >= 0.9)
    assert list(filtered.markers.index) == list(TABLE.columns[wanted])
    assert set(filtered.dropped["name"]) == set(TABLE.columns[~wanted])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,a,b\n", "no genotypes"),
        ("id,a,b\nx,0,1\ny,-1,1\n", "line 3: marker number 1 is '-1'"),
        ("x,0,1\ny,1,0.7\n", "line 2: marker number 2 is '0.7'"),
        ("x,0,0.7\ny,1,0\nz,1,1\n", "line 1: marker number 2 is '0.7'"),
        ("id,a,b\nx,AA,AB\n", "must be 0, 1 or 2"),
        ("id,a,b\nx,0,1\ny,1\nz,1,1\n", "line 3 has 2 cells"),
        ("a,b,c\n0,1,2\n1,1,2\n1,0,0\n", "genotyped twice"),
        ("id,a,b\nx,0,1\n,1,1\n", "animal number 2 has no id"),
        ("x 0120\ny 012\n", "line 2 has 3 calls, but line 1 has 4"),
        ("x 0120\ny 0130\n", "marker number 3 is '3'"),
        ("x 0120\ny 01 2\nz 0000\n", "line 2 is not an id"),
        ("x 01A0\ny 0120\nz 0000\n", "line 1 is not an id"),
        ("8.4E+14 012\n", "a spreadsheet"),
        (vcf([["0/13"]]), "calls the allele 13, which its ALT lacks"),
        ("CHR SNP (C)M POS COUNTED ALT a_a\n1 rs1 0 5 C A 0\n", "PLINK's .traw"),
        ("FID IID PAT MAT SEX PHENOTYPE a_C b_C b_HET\n0 x 0 0 1 -9 0 1 1\n", "_HET column"),
        (vcf([["0/1", "0/1/1"]]), "002 has the GT '0/1/1'"),
        (vcf([["0/1", "0/1"], ["0/1"]]), "line 7 has 10 fields"),
        (vcf([["0/1"]]).replace("GT:DP", "DS"), "does not start with GT"),
        ("##fileformat=VCFv4.2\n", "#CHROM"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [STRINGS[:242], WHOLE.iloc[:4, :5].to_csv(), vcf([["0/1", "1|1:3", "."]] * 2)],
    ids=range(3),
)
def test_random_damage_gives_calls_or_a_clear_error(tmp_path, text):
    rng, outcomes = np.random.default_rng(3), set()
    for _ in range(100):
        data = bytearray(text.encode())
        position = rng.integers(len(data))
        data[position : position + rng.integers(4)] = rng.choice(
            list(b'01 \t\n,"/\xff\0'), rng.integers(3)
        ).tolist()
        (tmp_path / "damaged").write_bytes(data[: rng.choice([position, len(data)])])
        try:
            outcomes.add(min(io.read_genotypes(tmp_path / "damaged").shape) > 0)
        except InputError as error:
            outcomes.add("refused" if "damaged" in str(error) else str(error))
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(("header", "row"), [("#IID PAT MAT", "a 0 0"), ("FID IID SID", "F a 1")])
def test_a_raw_files_markers_follow_the_phenotype(tmp_path, header, row):
    genotypes = read(tmp_path, f"{header} SEX PHENOTYPE rs1_A rs2_C\n{row} 1 -9 0 2\n", "a.raw")
    assert genotypes.to_frame().to_dict("index") == {"a": {"rs1": 0, "rs2": 2}}


def test_a_vcf_of_many_lines_with_calls_of_every_kind(tmp_path):
    cells = {"0/1": [1, 0], "2|2:7": [0, 2], ".": [np.nan] * 2, "1:3": [2, 0], "/1/2": [1, 1]}
    cells |= {"./1": [np.nan] * 2, "0": [0, 0]}
    calls = np.random.default_rng(0).choice(list(cells), (1100, 3))
    lines = ["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT x y z"]
    lines += [f"1 {k} . A C,G . . . GT:DP {' '.join(row)}" for k, row in enumerate(calls)]
    (tmp_path / "a.vcf").write_text("\n".join(lines).replace(" ", "\t"))
    expected = [np.concatenate([cells[cell] for cell in column]) for column in calls.T]
    assert_array_equal(io.read_genotypes(tmp_path / "a.vcf").to_frame(), expected)
