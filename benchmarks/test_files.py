"""Reading and writing files. The peers check less, so these rows have no targets."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from gpustat import io
from gpustat.io._files.write import write_table

ROWS, ANIMALS = 500_000, 2000


@pytest.fixture(scope="module")
def records():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(ROWS),
            "herd": rng.choice([f"herd {k}, north" for k in range(3000)], ROWS),
            "sex": rng.choice(["F", "M"], ROWS),
            "y": rng.normal(size=ROWS),
            "weight": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(500, 50, ROWS).round(1)),
        }
    )


@pytest.fixture
def beside(race):
    return partial(race, target=None, simd_bound=False, peer_runs=3)


@pytest.mark.parametrize("name", ["long.csv", "long.csv.gz", "wide.csv", "long.parquet", "a.xlsx"])
def test_reading_a_table(beside, records, tmp_path, name):
    path, frame = tmp_path / name, records[:5000] if name == "a.xlsx" else records
    if name == "wide.csv":
        frame = pd.DataFrame(records["y"].round(4).to_numpy().reshape(100, -1)).add_prefix("gene")
    kind = {".parquet": "parquet", ".xlsx": "excel"}.get(path.suffix, "csv")
    getattr(frame, f"to_{kind}")(path, index=False)
    ours, peer = partial(io.read_table, path), partial(getattr(pd, f"read_{kind}"), path)
    pd.testing.assert_frame_equal(ours().reset_index(drop=True), frame, check_dtype=False)
    beside(f"Read {name}, {len(frame):,} rows of {frame.shape[1]:,}", ours, "pandas", peer)


def test_writing_a_table(beside, records, tmp_path):
    ours = partial(write_table, records, tmp_path / "ours.csv")
    peer = partial(records.to_csv, tmp_path / "peer.csv", index=False)
    beside(f"Write {ROWS:,} rows as CSV", ours, "pandas", peer)


@pytest.mark.parametrize(("animals", "markers"), [(ANIMALS, 5000), (10, 100_000)])
def test_reading_a_vcf(beside, tmp_path, animals, markers):
    cyvcf2, path = pytest.importorskip("cyvcf2"), tmp_path / "calls.vcf"
    calls = np.random.default_rng(0).integers(3, size=(markers, animals))
    lines = [
        "##fileformat=VCFv4.2\n##contig=<ID=1>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + " ".join(map(str, range(animals))),
    ]
    cells = np.array(["0/0", "0/1", "1/1"], object)[calls]
    lines += [f"1 {k} rs{k} A C . . . GT {' '.join(row)}" for k, row in enumerate(cells, 1)]
    path.write_text("\n".join([*lines, ""]).replace(" ", "\t"))

    def peer():
        return np.array([site.gt_types.copy() for site in cyvcf2.VCF(path, gts012=True)])

    ours = partial(io.read_genotypes, path)
    np.testing.assert_array_equal(ours().to_frame().T, peer())
    beside(f"Read a VCF of {animals:,} animals and {markers:,} markers", ours, "cyvcf2", peer)


def test_reading_plink(beside, tmp_path):
    bed_reader, path = pytest.importorskip("bed_reader"), tmp_path / "calls.bed"
    bed_reader.to_bed(
        path, np.random.default_rng(0).integers(3, size=(ANIMALS, 50_000), dtype="i1")
    )

    def peer():
        with bed_reader.open_bed(path, num_threads=1) as bed:
            return bed.read(dtype="int8"), bed.iid, bed.sid

    ours = partial(io.read_genotypes, path)
    beside(f"Read a .bed file of {ANIMALS:,} animals and 50,000 markers", ours, "bed-reader", peer)
