"""The rules for output files, on every command that writes any."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest

from gpustat._cli import _outputs, engine
from tests.bench.conftest import brief  # noqa: F401
from tests.bench.machines import simulate
from tests.docs_files import TEXTS
from tests.support import ROOT

MODEL = "y ~ (1 | herd)"
BLUP = "mixed", MODEL, "data.csv", "--variance", "herd=1", "--variance", "residual=1"
GIBBS = "mixed", MODEL, "data.csv", "--method", "gibbs", "--samples", 20, "--burn-in", 5
KALMAN = "kalman", "sales.csv", "--trend", "level"
# For each command: its arguments, the file that it reads, and a name for each of its outputs.
COMMANDS = {
    "align": (("align", "q.fa", "q.fa"), "q.fa", {"--out": "o.sam"}),
    "search": (("search", "q.fa", "q.fa"), "q.fa", {"--out": "o.tsv"}),
    "bootstrap": (
        ("bootstrap", "data.csv", "y"),
        "data.csv",
        {"--out": "o.csv", "--plot": "o.png"},
    ),
    "permute": (
        ("permute", "data.csv", "y", "--tfce"),
        "data.csv",
        {"--out": "o.csv", "--plot": "o.svg", "--out-clusters": "c.csv"},
    ),
    "permanova": (
        ("permanova", "d.tsv", "C(herd)", "data.csv"),
        "d.tsv",
        {"--out": "o", "--plot": "o.png"},
    ),
    "mantel": (("mantel", "d.tsv", "d.tsv"), "d.tsv", {"--out": "o.csv", "--plot": "o.png"}),
    "hmmsearch": (
        ("hmmsearch", "m.hmm", "q.fa"),
        "m.hmm",
        {"--tblout": "o.tbl", "--domtblout": "o.domtbl", "--save-hmm": "o.hmm"},
    ),
    "msa": (("msa", "q.fa"), "q.fa", {"--out": "o.sto", "--plot": "o.png"}),
    "tree": (("tree", "two.fa", "-m", "JC"), "two.fa", {"--out": "o.nwk", "--plot": "o.png"}),
    "pack": (("pack", "q.fa"), "q.fa", {"--out": "o.seqdb"}),
    "kalman": (KALMAN, "sales.csv", {"--out": "o", "--plot": "o.png"}),
    "mixed": (GIBBS, "data.csv", {"--out": "o", "--plot": "o.png", "--checkpoint": "o.npz"}),
    "study": (("study", "my.py:power"), "my.py", {"--summary": "o.csv", "--plot": "o.pdf"}),
    "report": (("bench", "report", "old.json"), "old.json", {"--out": "o.html"}),
    "run": (("bench", "bootstrap-mean", "--quick", "--rounds", 1), None, {"--json": "o.json"}),
}
FILES = [(c, o) for c, (*_, outputs) in COMMANDS.items() for o in outputs if outputs[o] != "o"]
TRIAL = "def power(rng, size):\n    return {'estimate': rng.normal(size=size)}\n"

pytestmark = [
    pytest.mark.usefixtures("one_thread", "brief"),
    pytest.mark.filterwarnings("ignore::gpustat.DataWarning", "ignore::gpustat.ConvergenceWarning"),
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    rng = np.random.default_rng(1)
    y = rng.normal(size=40)
    pd.DataFrame({"herd": np.arange(40) // 5, "y": y}).to_csv("data.csv", index=False)
    np.savetxt("d.tsv", np.abs(y[:, None] - y), delimiter="\t")
    pd.DataFrame({"sales": y.cumsum()}).to_csv("sales.csv", index=False)
    Path("q.fa").write_text(">q\nMKWVTFISLLFLFSSAYSRGVFRRDAHKSEVAHRFKDLGEENFK\n")
    Path("two.fa").write_text(">a\nACGTAC\n>b\nACGTAT\n")
    Path("m.hmm").write_text(TEXTS["family.hmm"])
    Path("my.py").write_text(TRIAL)
    simulate(rng, workloads=1).save("old.json")


def contents(folder="."):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def visible(folder):
    return {path.name for path in Path(folder).glob("[!.]*")}


def assert_refused(run, message, *args):
    before = contents()
    status, _, errors = run(*args)
    assert (status, message in errors) == (2, True), errors
    assert contents() == before


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


def with_outputs(command):
    args, _, outputs = COMMANDS[command]
    return [*args, *(part for pair in outputs.items() for part in pair)]


def test_the_list_has_every_output_of_every_command():
    def declared(command):
        kinds = _outputs._File | _outputs._Folder
        yield from ((command.name, p.opts[0]) for p in command.params if isinstance(p.type, kinds))
        for member in getattr(command, "commands", {}).values():
            yield from declared(member)

    assert set(declared(engine)) == {(c, o) for c in COMMANDS for o in COMMANDS[c][2]}


@pytest.mark.parametrize(("command", "option"), [pair for pair in FILES if pair[0] != "run"])
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_option_overwrites_an_input_by_another_name(run, command, option, link):
    args, source, outputs = COMMANDS[command]
    link(source, outputs[option])
    assert_refused(run, f"{option} would overwrite the input", *args, option, outputs[option])


@pytest.mark.parametrize(("command", "option"), FILES)
@pytest.mark.parametrize("name", ["o.bam", "o.XLSX", "o.csv.zip", "o.bam.gz", "no/o.png"])
def test_a_name_that_cannot_be_honoured_is_refused(run, command, option, name):
    assert_refused(run, "error: ", *COMMANDS[command][0], option, name)


def test_inputs_that_are_not_named_outright_are_safe_too(run):
    Path("o").mkdir()
    shutil.copy("sales.csv", "o/forecasts.csv")
    assert_refused(run, "would overwrite", "kalman", "o/forecasts.csv", "--out", "o/../o")
    for ending in ".bed", ".bim", ".fam":
        Path(f"g{ending}").write_text(ending)
    Path("o/fixed.csv").symlink_to("../g.fam")
    for name in "g", "g.bed":
        assert_refused(run, "the input g.fam", *BLUP, "--genotypes", name, "--out", "o")
    Path("scores.txt").write_text("a matrix")
    args = "align", "q.fa", "q.fa", "--matrix", "scores.txt", "--out", "scores.txt"
    assert_refused(run, "would overwrite", *args)


def test_a_study_keeps_its_manifest_source_and_data(run):
    assert run("study", "my.py:power", "--out", "o", "--summary", "o/summary.csv")[0] == 0
    assert run("study", "o", "--summary", "o/summary.csv")[0] == 0
    Path("link.csv").symlink_to("o/manifest.json")
    for source in ["o"], ["my.py:power", "--out", "o"]:
        for name in "o/manifest.json", "link.csv", "my.py":
            assert_refused(run, "error: ", "study", *source, "--summary", name)
    Path("my.py").write_text(f"import pyarrow.csv\npyarrow.csv.read_csv('data.csv')\n{TRIAL}")
    assert_refused(run, "not a study's summary", "study", "my.py:power", "--summary", "data.csv")
    assert run("study", "my.py:power", "--summary", "o/summary.csv")[0] == 0
    Path("my.py").write_text(f"open('o/summary.csv').close()\n{TRIAL}")
    assert_refused(run, "the trial reads", "study", "my.py:power", "--summary", "o/summary.csv")


def test_two_options_cannot_write_one_file(run):
    Path("o.png").symlink_to("o.csv")
    assert_refused(run, "would both write", *with_outputs("bootstrap"))
    assert_refused(run, "is a folder", *GIBBS, "--out", "o.npz", "--checkpoint", "o.npz")


@pytest.mark.parametrize("command", ["bootstrap", "permute", "kalman", "mixed", "study"])
def test_a_failure_at_the_last_file_leaves_none(run, command, monkeypatch):
    def full(*_, **__):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", full)
    before = set(contents())
    assert run(*with_outputs(command))[0] == 2
    assert set(contents()) - before <= {"o.npz"}  # A checkpoint is there to outlast a failure.


@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "run"])
def test_a_closed_standard_output_loses_no_file(run, command, monkeypatch):
    with closed_pipe() as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        patch.setattr(sys, "stderr", closed)
        assert run(*with_outputs(command))[0] in (0, int(command == "mixed"))  # Chains are short.
    assert all(Path(name).stat().st_size for name in COMMANDS[command][2].values())


def test_a_trial_that_prints_to_a_closed_standard_output_does_not_fail(run, monkeypatch):
    Path("my.py").write_text(TRIAL.replace("return", "print(size, flush=True); return"))
    with closed_pipe() as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert run("study", "my.py:power", "--out", "o")[0] == 0
    assert len(visible("o/blocks")) == 10


def test_a_process_whose_reader_has_left_ends_quietly():
    command = [sys.executable, "-m", "gpustat", *KALMAN, "--out", "o"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with closed_pipe() as closed:
        done = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, b"Broken" in done.stderr) == (0, False)
    assert visible("o") == {"parameters.csv", "components.csv", "forecasts.csv"}


@pytest.mark.parametrize(
    ("name", "unpack", "separator"),
    [
        ("o.tsv", bytes, "\t"),
        ("o.txt", bytes, ","),
        ("o.csv.gz", gzip.decompress, ","),
        ("o.TSV.BZ2", bz2.decompress, "\t"),
        ("o.xz", lzma.decompress, ","),
    ],
)
def test_a_tables_ending_is_honoured(run, name, unpack, separator):
    assert run(*COMMANDS["bootstrap"][0], "--out", name)[0] == 0
    table = pd.read_csv(io.BytesIO(unpack(Path(name).read_bytes())), sep=separator)
    assert table["estimate"].item() == pytest.approx(pd.read_csv("data.csv")["y"].mean())


def test_compressed_alignments_and_records_keep_their_format(run):
    assert run("align", "q.fa", "q.fa", "--out", "o.sam.gz")[0] == 0
    assert gzip.decompress(Path("o.sam.gz").read_bytes()).startswith(b"@HD")
    assert run(*COMMANDS["run"][0], "--json", "o.json.gz")[0] == 0
    assert gzip.decompress(Path("o.json.gz").read_bytes()).startswith(b"{")


def test_a_second_run_removes_the_firsts_files_and_no_others(run):
    Path("o").mkdir()
    for name in "notes.txt", "scan.csv":
        Path("o", name).write_text("mine")
    run(*KALMAN, "--out", "o")
    others = visible("o")
    run(*GIBBS, "--out", "o", "--plot", "o/traces.png", "--checkpoint", "o/run.npz")
    assert {"samples.csv", "traces.png"} <= visible("o")
    status, _, errors = run(*BLUP, "--out", "o")
    assert (status, "Removed an earlier run's samples.csv" in errors) == (0, True)
    assert visible("o") - others == {"variances.csv", "fixed.csv", "random.csv", "run.npz"}
    assert others <= visible("o")


def test_a_table_that_may_be_the_users_is_neither_removed_nor_left_beside_new_ones(run):
    run(*GIBBS, "--out", "o")
    Path("o/summary.csv").write_text("edited")
    assert_refused(run, "holds summary.csv,", *BLUP, "--out", "o")
    next(Path("o").glob(".*")).unlink()  # As a release that kept no list left its folders.
    assert_refused(run, "holds samples.csv, summary.csv,", *BLUP, "--out", "o")
    assert "Wrote" in run(*GIBBS, "--out", "o")[2]


def test_a_new_command_is_guarded_without_doing_anything():
    @click.command()
    @click.argument("source", type=click.Path())
    @_outputs.table("--out", "")
    def copy(source, out):
        raise AssertionError

    with pytest.raises(ValueError, match="would overwrite"):
        _outputs.guard(copy).main(["data.csv", "--out", "data.csv"], standalone_mode=False)
