"""Dosages from VCF, BCF and PGEN, in files that their makers' libraries write."""

import gzip
import pickle

import numpy as np
import pysam
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpustat import InputError, io
from gpustat.io._genetics import dosages as readers
from gpustat.mixed import Genotypes
from gpustat.mixed._relations.dosages import Dosages

pytest.importorskip("cyvcf2")
pgenlib = pytest.importorskip("pgenlib")

NAN = np.nan
GT = '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">\n'
DS = '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">\n'
SITES = """\
1 10 rs1 A G . . . GT:DS 0|0:0.125 0/1:0.75 1/1:2
1 20 . C T . . . GT:DS ./.:1.5 0/1:. ./.:.
1 30 rs3 G A,T . . . GT:DS 0/1:0.9,0.1 1/2:1,1 0/0:0,0.25
2 5 typed T C . . . GT 1/1 0/0 ./1
X 7 rsX A C . . . GT:DS 1:0.875 0/1:1.125 0:0
"""
DOSAGES = [
    [0.125, 0.75, 2],
    [1.5, 1, NAN],
    [0.9, 1, 0],
    [0.1, 1, 0.25],
    [2, 0, NAN],
    [1.75, 1.125, 0],
]


def vcf(path, sites=SITES, formats=GT + DS):
    contigs = "".join(f"##contig=<ID={name}>\n" for name in "12X")
    table = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c\n" + sites
    text = f"##fileformat=VCFv4.2\n{contigs}{formats}" + table.replace(" ", "\t")
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def bcf(source):
    path = source.with_suffix(".bcf")
    with (
        pysam.VariantFile(source) as read,
        pysam.VariantFile(path, "wb", header=read.header) as out,
    ):
        for site in read:
            out.write(site)
    return path


@pytest.mark.parametrize("name", ["g.vcf", "g.vcf.gz", "g.bcf"])
def test_ds_is_read_on_request_and_gt_otherwise(tmp_path, name):
    plain = vcf(tmp_path / "g.vcf")
    path = bcf(plain) if name.endswith("bcf") else vcf(tmp_path / name)
    dosages, calls = io.read_genotypes(path, dosages=True), io.read_genotypes(path)
    assert (type(dosages), type(calls)) == (Dosages, Genotypes)
    assert_allclose(dosages.to_frame().T, DOSAGES, 1e-6)
    assert_allclose(dosages.markers["frequency"], np.nanmean(DOSAGES, axis=1) / 2, 1e-6)
    assert calls.to_frame().equals(io.read_genotypes(plain).to_frame())
    columns = ["chromosome", "position", "allele", "other"]
    assert dosages.markers[columns].equals(io.read_genotypes(plain).markers[columns])


def test_a_vcf_without_gt_gives_its_dosages(tmp_path):
    path = vcf(tmp_path / "g.vcf", "1 10 rs1 A G . . . DS 0.5 . 1.25\n\n", DS)
    assert_array_equal(io.read_genotypes(path).to_frame()["rs1"], [0.5, NAN, 1.25])
    with pytest.raises(InputError, match="pass dosages=True"):
        io.read_genotypes(path, dosages=False)


@pytest.mark.parametrize(
    ("sites", "formats", "message"),
    [
        ("1 10 rs1 A G . . . GT 0/0 0/1 1/1\n", GT, "need a FORMAT field DS"),
        ("1 10 rs1 A G . . . DS 0 2.5 1\n", DS, "b has the DS 2.5 at 1:10"),
        ("1 10 rs1 A G . . . DS 0 -1 1\n", DS, "b has the DS -1 at 1:10"),
        ("1 10 rs1 A G,T . . . DS 0 1 1\n", DS, "one DS for each"),
        ("1 10 rs1 A G . . . GT:DS 0/0/1:1 0/0:0 0/0:0\n", GT + DS, "polyploid"),
        ("1 10 rs1 A G . . . DS 0 1 1\n1 20 rs2 A G . . . DS 0 1\n", DS, "damaged"),
        ("1 10 rs1 A G . . . DS 0 0,5 1\n", DS, "one DS for each"),
        ("1 10 rs1 A G . . . DS 0 x 1\n", DS, "damaged"),
        ("", DS, "no genotypes"),
    ],
)
def test_a_bad_vcf_is_named(tmp_path, sites, formats, message):
    with pytest.raises(InputError, match=rf"g\.vcf.*{message}"):
        io.read_genotypes(vcf(tmp_path / "g.vcf", sites, formats), dosages=True)


def pgen(folder, values, psam="#IID\tSEX\na\t1\nb\t2\nc\tNA\n"):
    (folder / "g.psam").write_text(psam)
    sites = "".join(f"{1 + k // 20}\t{k + 1}\trs{k}\tA\tG\n" for k in range(len(values)))
    (folder / "g.pvar").write_text("##source=test\n#CHROM\tPOS\tID\tREF\tALT\n" + sites)
    name = bytes(path := folder / "g.pgen")
    with pgenlib.PgenWriter(name, 3, variant_ct=len(values), dosage_present=True) as writer:
        writer.append_dosages_batch(np.nan_to_num(values, nan=-9))
    return path


def test_a_pgen_gives_its_dosages_or_its_calls(tmp_path):
    values = np.vstack([np.tile([0, 1, NAN], (35, 1)), [[0.5, 1.9375, 2]]])
    path = pgen(tmp_path, values)
    for name in ("g", "g.pgen", "g.pvar", "g.psam"):
        dosages = pickle.loads(pickle.dumps(io.read_genotypes(tmp_path / name)))
        assert_array_equal(dosages.to_frame().T, values)
    assert dosages.markers.loc["rs35"].tolist()[:4] == ["2", 36, "G", "A"]
    assert_array_equal(io.read_genotypes(path, dosages=False).to_frame()["rs35"], [NAN, 2, 2])
    whole = io.read_genotypes(
        pgen(tmp_path, values[:5], "#FID IID\nx 1\ny 1\ny 2\n"), family_ids=True
    )
    assert (type(whole), list(whole.ids)) == (Genotypes, ["x_1", "y_1", "y_2"])


def test_a_pvar_may_have_empty_lines_and_a_header_in_lower_case(tmp_path):
    path = pgen(tmp_path, np.ones((2, 3)))
    wanted = io.read_genotypes(path).markers
    text = (pvar := tmp_path / "g.pvar").read_text().replace("#CHROM\tPOS", "#chrom\tpos")
    pvar.write_text(text.replace("\n", "\r\n\r\n"))
    assert io.read_genotypes(path).markers.equals(wanted)


def test_each_alternative_allele_of_a_pgen_is_a_marker(tmp_path):
    path = pgen(tmp_path, np.zeros((1, 3)))
    (tmp_path / "g.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t5\trs\tA\tG,T\n")
    with pgenlib.PgenWriter(bytes(path), 3, variant_ct=1, allele_ct_limit=3) as writer:
        writer.append_alleles(np.array([0, 2, 1, 1, -9, -9], np.int32))
    genotypes = io.read_genotypes(path)
    assert_array_equal(genotypes.to_frame().T, [[0, 2, NAN], [1, 0, NAN]])
    assert list(genotypes.markers["allele"]) == ["G", "T"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.psam", "#IID\na\nb\n", "does not have the 2 animals"),
        ("g.pvar", "#CHROM\tPOS\tID\tREF\tALT\n1\t5\trs\tA\tG\n", "the markers of g.pvar"),
        ("g.pvar", "no markers\n", "cannot read .*g.pvar"),
        ("g.pvar", "#CHROM\tPOS\tID\tREF\tALT\n1\t1,500\trs\tA\tG\n", "line 2 .* '1,500'"),
        ("g.pvar", "1 rs 0 1.500 G A\n", "line 1 .* '1.500'"),
        ("g.pvar", "#CHROM\tPOS\tID\tREF\tALT\n1\t5\tmy snp\tA\tG\n", "line 2 .* a space"),
        ("g.psam", "#IID\tSEX\nmy cow\t1\nb\t2\nc\t1\n", "line 2 has 3 field"),
        ("g.pgen", "l\x1b\x10", "it is damaged"),
        ("g.psam", None, "needs the file g.psam"),
        ("g.pgen", None, "No such file"),
    ],
)
def test_files_that_do_not_belong_together_are_named(tmp_path, name, text, message):
    path = pgen(tmp_path, np.ones((2, 3)))
    (tmp_path / name).write_text(text) if text else (tmp_path / name).unlink()
    with pytest.raises(InputError, match=message):
        io.read_genotypes(path)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(readers, "find_spec", lambda _: None)
    with pytest.raises(ImportError, match="extra 'dosages'"):
        io.read_genotypes(vcf(tmp_path / "g.vcf"), dosages=True)


def test_filters_and_selections_keep_the_dosages():
    dosages = Dosages([[0.25, 0.01, 2], [0.25, 0, 1], [0.1, 0, NAN]], list("abc"), list("xyz"))
    kept = dosages.filter(maf=0.05).select(["c", "a"])
    assert_allclose(kept.to_frame(), [[0.1, NAN], [0.25, 2]], 1e-6)
    with pytest.raises(InputError, match=r"calls\[0, 1\] is -9, but a dosage"):
        Dosages([[0, -9]], ["a"])
