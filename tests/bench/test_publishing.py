"""From the rows of benchmarks to stored results, and from those to the docs."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks import publish, store
from benchmarks.store import Outcome, Results, Row, Run
from gpustat.bench._formatting import duration
from tests.support import ROOT

MONDAY = Run("2026-01-05", "abc", "A CPU, 2 thread(s)", {"simd": "avx2"})
TUESDAY = replace(MONDAY, date="2026-01-06", commit="def")
RACE = Row("Filter", "", "10x", True, seconds=0.5, peer="Peer", peer_seconds=6)

BENCHMARKS = '''
"""Novel things."""
import pytest

def test_met(record):
    record("Memory", "3 MB", "5 MB", True)

def test_wrong(record):
    record("Flattering", "1 s", "2 s", True)
    assert False

def test_absent():
    pytest.skip()
'''


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in (publish.README, publish.PERFORMANCE):
        shutil.copy(ROOT / name, tmp_path / name)
    shutil.copytree(ROOT / "benchmarks/results/gpu", tmp_path / "benchmarks/results/gpu")
    return tmp_path


def save_results(root, name, existing=None, **tests):
    store.update(root / f"benchmarks/results/{name}.json", Results("Novel", tests), existing)


def pages(root):
    return {path.name: text for path, text in publish.generate(root).items()}


def test_figures_reach_the_docs_and_targets_do_not(root):
    on_gpu = publish.GpuRecord(root / "benchmarks/results/gpu").measurements[0]
    missed = replace(RACE, name=on_gpu.description, target="15x", is_met=False, headline="Short")
    save_results(
        root, "kalman", a=Outcome("passed", MONDAY, [RACE, missed, Row(" a|b", "2", "none", True)])
    )
    save_results(root, "novel", a=Outcome("passed", MONDAY, [RACE]), b=Outcome("failed", MONDAY))
    texts = pages(root)
    kalman, novel = texts["performance.md"].split("## Novel\n")
    assert "| 500 ms | Peer: 6 s | 12x |\n| ↳ a\\|b | 2 |  |  |" in kalman
    assert "| Filter | 500 ms | Peer: 6 s | 12x |\n\nMeasured at commit abc." in novel
    headline = f"| Short | 500 ms | Peer: 6 s | 12x | {duration(on_gpu.median)} |\n\n"
    assert headline in texts["README.md"]
    assert "15x" not in "".join(texts.values())

    for path, text in publish.generate(root).items():
        path.write_text(text, encoding="utf-8")
    assert pages(root) == texts
    by_hand = publish.BLOCK.sub("", (ROOT / publish.PERFORMANCE).read_text(encoding="utf-8"))
    assert publish.BLOCK.sub("", texts["performance.md"]) == by_hand


def test_a_partial_run_replaces_only_its_rows_and_says_so(root):
    monday = Outcome("passed", MONDAY, [RACE])
    save_results(root, "kalman", a=monday, b=monday, c=monday, gone=monday)
    save_results(root, "align", a=monday)
    fresh = Outcome("passed", TUESDAY, [replace(RACE, seconds=0.25)])
    save_results(root, "kalman", ["a", "b", "c"], b=fresh, c=Outcome("skipped", TUESDAY))
    assert store.read(root / "benchmarks/results/kalman.json").tests == {
        "a": monday,
        "b": fresh,
        "c": monday,
    }
    text = pages(root)["performance.md"]
    assert "Measured at commits abc, def." in text
    assert [text.count(f"Peer: 6 s | {ratio} |") for ratio in ("24x", "12x")] == [1, 3]


def test_results_of_another_version_are_left_alone(root):
    (path := root / "old.json").write_text(text := f'{{"format": "{store.FORMAT}", "version": 2}}')
    with pytest.raises(ValueError, match="version 1"):
        store.update(path, Results("", {}))
    assert path.read_text() == text


def test_pytest_stores_what_passed_and_no_figure_of_what_failed(tmp_path):
    (file := tmp_path / "test_novel.py").write_text(BENCHMARKS)
    command = [sys.executable, "-m", "pytest", "-p", "benchmarks.conftest", f"--store={tmp_path}"]
    done = subprocess.run([*command, file], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    results = store.read(tmp_path / "novel.json")
    assert results.title == "Novel things"
    assert [(name, test.status, test.rows) for name, test in results.tests.items()] == [
        ("test_met", "passed", [Row("Memory", "3 MB", "5 MB", True)]),
        ("test_wrong", "failed", []),
        ("test_absent", "skipped", []),
    ]
    assert "numba" in results.tests["test_met"].run.software
    assert str(tmp_path) not in (tmp_path / "novel.json").read_text()
