"""Profile HMMs against HMMER, with Debian's hmmer-examples and the proteins of mmseqs2-examples."""

import gzip
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.conftest import seconds
from gpustat import align, io

EXAMPLES = Path("/usr/share/doc/hmmer/examples")
PROTEINS = Path("/usr/share/doc/mmseqs2/example-data/DB.fasta.gz")
MODELS = {  # From no hits to many, and from 71 nodes to 1,142.
    "Caudal_act": "testsuite/Caudal_act.hmm.gz",
    "RRM_1": "testsuite/RRM_1.hmm.gz",
    "fn3": "tutorial/fn3.hmm",
    "Patched": "testsuite/Patched.hmm.gz",
    "Pkinase": "tutorial/Pkinase.hmm",
    "SMC_N": "testsuite/SMC_N.hmm.gz",
}

pytestmark = pytest.mark.skipif(
    not (shutil.which("hmmsearch") and EXAMPLES.is_dir() and PROTEINS.exists()),
    reason="it needs Debian's hmmer, hmmer-examples and mmseqs2-examples",
)


def unpacked(source, folder):
    text = source.read_bytes()
    (path := folder / source.stem).write_bytes(
        gzip.decompress(text) if source.suffix == ".gz" else text
    )
    return path


def hmmsearch(model, database, program="hmmsearch"):
    """The bits, E-value and number of domains of each hit."""
    options = ["--cpu", "0", "--noali", "-o", "/dev/null", "--tblout", "/dev/stdout"]
    run = subprocess.run([program, *options, model, database], capture_output=True, check=True)
    rows = [line.split() for line in run.stdout.decode().splitlines() if line[0] != "#"]
    return {row[0]: (float(row[5]), float(row[4]), int(row[16])) for row in rows}


def check(hits, theirs):
    ours = hits.to_frame().set_index("target").query("evalue <= 1e-3")["bits"]
    strong = {name for name, (_, evalue, _) in theirs.items() if evalue <= 1e-3}
    assert len(strong ^ set(ours.index)) <= 1 + 0.03 * len(strong)
    errors = [abs(ours[name] / theirs[name][0] - 1) for name in strong & set(ours.index)]
    assert not errors or np.quantile(errors, 0.85) < 0.02  # hmmsearch's seeds differ as much.
    assert len(hits.domains) == pytest.approx(sum(row[2] for row in theirs.values()), rel=0.15)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = unpacked(PROTEINS, tmp_path_factory.mktemp("proteins"))
    return path, io.read_sequences(path)


@pytest.mark.parametrize("name", MODELS)
def test_hmm_search(race, record, database, tmp_path, name):
    """hmmsearch cannot prepare a database, so pyhmmer gives HMMER's time on one in memory too."""
    (path, proteins), model_path = database, unpacked(EXAMPLES / MODELS[name], tmp_path)
    ours = partial(align.hmm_search, io.read_hmm(model_path), proteins)
    peer = partial(hmmsearch, model_path, path)
    check(hits := ours(), peer())
    title = f"HMM search, {name} x 20,000 proteins, {len(hits)} hits"
    race(title, ours, "hmmsearch", peer, 2, simd_bound=False, scales=True, peer_runs=3)

    pyhmmer = pytest.importorskip("pyhmmer")
    with pyhmmer.plan7.HMMFile(model_path) as file:
        hmm = file.read()
    options = {"format": "fasta", "digital": True, "alphabet": hmm.alphabet}
    with pyhmmer.easel.SequenceFile(path, **options) as file:
        block = file.read_block()
    our_seconds, peer_seconds = (
        min(seconds(job) for _ in range(1 if name == "SMC_N" else 5))
        for job in (ours, lambda: pyhmmer.plan7.Pipeline(hmm.alphabet).search_hmm(hmm, block))
    )
    figure = f"{peer_seconds:.4g} s: {peer_seconds / our_seconds:.3g}x"
    record("  pyhmmer, database in memory", figure, "2x", peer_seconds >= 2 * our_seconds)


def test_hmm_search_where_all_are_hits(race, database, tmp_path):
    model_path, proteins = EXAMPLES / MODELS["Pkinase"], database[1]
    model = io.read_hmm(model_path)
    numbers = align.hmm_search(model, proteins).target_index.tolist()
    (path := tmp_path / "kinases.fa").write_text("".join(f">{k}\n{proteins[k]}\n" for k in numbers))
    ours = partial(align.hmm_search, model, io.read_sequences(path))
    peer = partial(hmmsearch, model_path, path)
    check(ours(), peer())
    title = f"HMM search, Pkinase x {len(numbers)} kinases"
    race(title, ours, "hmmsearch", peer, 2, simd_bound=False, scales=True, peer_runs=3)


@pytest.mark.parametrize("name", MODELS)
def test_hmm_build(race, record, database, tmp_path, name):
    """Ours reads the seed and writes the model too, as hmmbuild does."""
    seed = unpacked(EXAMPLES / MODELS[name].replace(".hmm", ".sto"), tmp_path)
    command = ["hmmbuild", "--cpu", "0", tmp_path / "theirs.hmm", seed]
    peer = partial(subprocess.run, command, capture_output=True, check=True)

    def ours():
        io.write_hmm(align.ProfileHMM.from_msa(io.read_msa(seed), name), tmp_path / "ours.hmm")

    ours()
    race(f"Build an HMM, {name}", ours, "hmmbuild", peer, 2, simd_bound=False)
    found, wanted = (
        {
            target
            for target, row in hmmsearch(tmp_path / file, database[0]).items()
            if row[1] <= 1e-3
        }
        for file in ("ours.hmm", "theirs.hmm")
    )
    if wanted:
        shared = len(found & wanted)
        figure = f"{shared} of {len(wanted)}"
        record("  hmmbuild's hits at E <= 0.001", figure, "97%", shared >= 0.97 * len(wanted))


@pytest.mark.parametrize("name", ["fn3", "Pkinase"])
def test_iterated_search(race, database, tmp_path, name):
    rows = io.read_msa(EXAMPLES / MODELS[name].replace(".hmm", ".sto"))
    query = "".join(filter(str.isalpha, next(iter(rows.values()))))
    (path := tmp_path / "query.fa").write_text(f">query\n{query}\n")
    ours = partial(align.iterated_search, query, database[1])
    peer = partial(hmmsearch, path, database[0], "jackhmmer")
    wanted = {target for target, row in peer().items() if row[1] <= 1e-3}
    assert len(wanted & set(ours().to_frame()["target"])) >= 0.97 * len(wanted)
    title = f"Iterated search, a member of {name} x 20,000 proteins"
    race(title, ours, "jackhmmer", peer, 2, simd_bound=False, peer_runs=2)
