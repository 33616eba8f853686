"""Trees' likelihoods and searches against IQ-TREE 2, from files on both sides."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gpustat import align, io
from gpustat.bench._suites.trees import evolve, model_of, random_tree

EXAMPLE = Path("/usr/share/doc/iqtree/examples/example.phy")
FN3 = Path("/usr/share/doc/hmmer/examples/tutorial/fn3.sto")

pytestmark = pytest.mark.skipif(not shutil.which("iqtree2"), reason="it needs Debian's iqtree")


def simulated(name, taxa, columns):
    rng = np.random.default_rng(2026)
    return evolve(random_tree(taxa, rng), model_of(name), columns, rng)


def vertebrates():
    if not EXAMPLE.exists():
        pytest.skip("it needs the examples of Debian's iqtree")
    return dict(line.split() for line in EXAMPLE.read_text().splitlines()[1:] if line.strip())


def fibronectins(count):
    if not FN3.exists():
        pytest.skip("it needs Debian's hmmer-examples")
    texts = list(io.read_msa(FN3).values())[:count]
    return {f"s{number}": text.upper().replace(".", "-") for number, text in enumerate(texts)}


def saved(rows, folder):
    (path := folder / "rows.fa").write_text("".join(f">{k}\n{text}\n" for k, text in rows.items()))
    return path


def iqtree(alignment, *options):
    common = "-nt", "1", "-seed", "1", "-quiet", "-redo", "-keep-ident"
    subprocess.run(["iqtree2", "-s", alignment, *options, *common], capture_output=True, check=True)


def spelled(model):
    def listed(values):
        return "{" + ",".join(map(str, values)) + "}"

    given = f"{listed(model.rates[:5])}+F{listed(model.frequencies)}" if model.rates else ""
    return f"{model.name}{given}+G4{listed([model.gamma])}"


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("GTR", vertebrates),
        ("GTR", lambda: simulated("GTR", 100, 1000)),
        ("LG", lambda: simulated("LG", 30, 300)),
    ],
    ids=["vertebrates", "dna", "protein"],
)
def test_fixed_trees(race, tmp_path, name, load):
    rows, model, rng = load(), model_of(name), np.random.default_rng(1)
    alignment, names, trees = saved(rows, tmp_path), list(rows), tmp_path / "trees.nwk"
    texts = [str(random_tree(len(rows), rng)) for _ in range(1000)]
    texts = [re.sub(r"t(\d+)", lambda match: names[int(match[1])], text) for text in texts]
    trees.write_text("\n".join(texts).replace(":0,", ":1e-6,").replace(":0)", ":1e-6)"))
    (first := tmp_path / "first.nwk").write_text(texts[0])

    def ours():
        return align.tree_loglik(io.read_msa(alignment), io.read_trees(trees), model)

    def peer():
        iqtree(alignment, "-m", spelled(model), "-te", first, "-z", trees, "-blfix")

    peer()
    theirs = re.findall(r"lh=(\S+)", Path(f"{alignment}.trees").read_text())
    assert ours().loglik == pytest.approx(np.array(theirs, float), rel=1e-6)
    title = f"Likelihoods of 1,000 trees, {len(rows)} x {len(rows[names[0]]):,}, {model}"
    race(title, ours, "IQ-TREE", peer, 2, simd_bound=False, peer_runs=2)


@pytest.mark.parametrize(
    ("model", "load"),
    [
        ("GTR+F+G4", vertebrates),
        ("GTR+F+G4", lambda: simulated("GTR", 100, 1000)),
        ("LG+G4", lambda: fibronectins(20)),
    ],
    ids=["vertebrates", "dna", "protein"],
)
def test_search(race, record, tmp_path, model, load):
    alignment = saved(rows := load(), tmp_path)

    def ours():
        return align.fit_tree(io.read_msa(alignment), model, rng=1)

    fit = ours()
    title = f"Tree search, {len(rows)} x {fit.n_sites:,}, {model}"
    race(
        title,
        ours,
        "IQ-TREE",
        lambda: iqtree(alignment, "-m", model),
        2,
        simd_bound=False,
        peer_runs=1,
        headline="Tree search, 100 sequences x 1,000" if len(rows) == 100 else "",
    )
    report = Path(f"{alignment}.iqtree").read_text()
    lead = fit.loglik - float(re.search(r"Log-likelihood of the tree: (\S+)", report)[1])
    record("  log-likelihood above IQ-TREE's", f"{lead:+.2f}", "-2", lead > -2)
