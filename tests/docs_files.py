"""The files that the manual's examples take a reader to have."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from gpustat import datasets
from tests.oracles.trials import trial_series
from tests.support import ROOT

COPIES = {
    "birds.csv": "mixed/bluetit_animal/data.csv",
    "pedigree.csv": "mixed/bluetit_animal/pedigree.csv",
    "yields.csv": "mixed/wheat_gblup/data.csv",
    "cd4.csv": "resample/cd4/data.csv",
    "firms.csv": "resample/grunfeld_cluster/data.csv",
    "bray.csv": "resample/community/distances.csv",
    "meadows.csv": "resample/community/samples.csv",
    "query.fa": "align/haemoglobin/query.fa",
    "queries.fa": "align/haemoglobin/query.fa",
    "genes.fa": "align/trees/dna.fa",
    "rivals.nwk": "align/trees/rivals.nwk",
    "db.fa": "align/haemoglobin/target.fa",
    "uniprot.fa.gz": "align/haemoglobin/target.fa",
}
TABLES = {
    "trial.csv": ["arm", "site", "weight", "days", "died"],
    "pairs.csv": ["before", "after"],
    "scan.csv": ["pressure", "age", "marker1", "marker2"],
}
EVEN, MOVES = " ".join(["2.99573"] * 20), "0.69315 1.38629 1.38629 0.69315 0.69315 0.00000 *"
TEXTS = {
    "my.py": "def power(rng, size, n, test):\n    return {'pvalue': rng.random(size)}\n",
    "family.hmm": f"""HMMER3/f [3.3.2 | Nov 2020]
NAME family
LENG 1
ALPH amino
HMM {" ".join("ACDEFGHIKLMNPQRSTVWY")}
  m->m m->i m->d i->m i->i d->m d->d
  {EVEN}
  {MOVES}
1 {EVEN}
  {EVEN}
  {MOVES}
//
""",
}


def write_files(examples):
    """Write those that the text of the examples names, in the current folder."""
    for name in filter(examples.__contains__, COPIES):
        shutil.copy(ROOT / "tests/data" / COPIES[name], name)
    for name in filter(examples.__contains__, TEXTS):
        Path(name).write_text(TEXTS[name])
    for name in filter(examples.__contains__, TABLES):
        patients(TABLES[name]).to_csv(name, index=False)
    if "sales.csv" in examples:
        datasets.airline().to_csv("sales.csv")
    if "plots.csv" in examples:
        trial_series(3).rename(columns={"y": "grain"}).to_csv("plots.csv", index=False)
    if "wheat.bed" in examples:
        for file in ROOT.glob("tests/data/mixed/wheat_gblup/geno.*"):
            shutil.copy(file, f"wheat{file.suffix}")
    if "examples/" in examples:
        shutil.copytree(ROOT / "examples", "examples")


def patients(columns):
    table = pd.DataFrame(np.random.default_rng(1).gamma(9, size=(40, len(columns))), None, columns)
    labels = {"arm": ["drug", "placebo"] * 20, "site": [*"abcde"] * 8, "died": [1, 1, 0, 1, 0] * 8}
    return table.assign(**labels)[columns]
