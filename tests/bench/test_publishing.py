"""From the rows of benchmarks to stored results, and from those to the docs."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks import publish, store
from gpustat import bench
from gpustat.bench import Figure, Outcome
from tests.support import ROOT

H100 = "benchmarks/results/gpu/h100-d1f0377.json"
CPU = {"cpu": bench.Hardware("A CPU, 2 thread(s)", {})}
MONDAY = bench.Record("2026-01-05", "standard", {"simd": "avx2"}, CPU, [], "Novel", "abc")
TUESDAY = replace(MONDAY, created="2026-01-06", commit="def")
RACE = Figure("Filter", "", "10x", True, seconds=0.5, peer="Peer", peer_seconds=6)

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
    (tmp_path / "benchmarks/results/gpu").mkdir(parents=True)
    shutil.copy(ROOT / H100, tmp_path / H100)
    return tmp_path


def save_results(root, name, run, **tests):
    """Each test is given by its figures, or by its status if it did not pass."""
    outcomes = [
        Outcome(test, given) if isinstance(given, str) else Outcome(test, "passed", figures=given)
        for test, given in tests.items()
    ]
    store.add(root / "benchmarks/results" / name, replace(run, outcomes=outcomes))


def pages(root):
    return {path.name: text for path, text in publish.generate(root).items()}


def test_figures_reach_the_docs_and_targets_do_not(root):
    missed = replace(RACE, target="15x", is_met=False, peer="Other", peer_seconds=1)
    threads = Figure("  two threads", "1.83x; two separate calls 2x")
    save_results(root, "kalman", MONDAY, a=[RACE, threads, missed, Figure(" a|b", "2")])
    save_results(root, "novel", MONDAY, a=[RACE], b="failed")
    texts = pages(root)
    kalman, novel = texts["performance.md"].split("## Novel\n")
    assert "| 500 ms | Peer: 6 s; Other: 1 s | 12x; 2x |\n| ↳ a\\|b | 2 |  |  |" in kalman
    assert "| Filter | 500 ms | Peer: 6 s | 12x |\n\nMeasured at commit abc." in novel
    assert "two threads were 1.8 to 1.8 times" in kalman
    assert "15x" not in "".join(texts.values())

    for path, text in publish.generate(root).items():
        path.write_text(text, encoding="utf-8")
    assert pages(root) == texts
    by_hand = publish.BLOCK.sub("", (ROOT / publish.PERFORMANCE).read_text(encoding="utf-8"))
    assert publish.BLOCK.sub("", texts["performance.md"]) == by_hand


def test_a_gpu_figure_names_its_commit_and_says_if_its_job_was_rewritten(root):
    h100 = bench.load(ROOT / H100)
    blup = h100.measurements[0]
    save_results(root, "mixed", MONDAY, a=[replace(RACE, name=blup.description, headline="BLUP")])
    texts = pages(root)
    assert "| BLUP | 500 ms | Peer: 6 s | 12x | 175 ms at d1f0377 † |" in texts["README.md"]
    assert "† has since been rewritten" in texts["README.md"]
    assert "175 ms" not in texts["performance.md"]

    quicker = replace(blup, seconds=[0.02] * len(blup.seconds))
    newer = replace(h100, created="2099", commit="0123456789", measurements=[quicker])
    newer.save(path := root / "benchmarks/results/gpu/newer.json")
    texts = pages(root)
    assert "| 20 ms at 0123456 |" in texts["README.md"]
    assert "†" not in publish.BLOCK.search(texts["README.md"])[0]
    assert "| 20 ms |\n\nMeasured on one NVIDIA H100" in texts["performance.md"]

    shutil.copy(ROOT / "tests/data/bench/version-2.json", path)
    with pytest.raises(ValueError, match="must come from a real GPU"):
        pages(root)


def test_a_partial_run_replaces_only_its_rows_and_says_so(root):
    save_results(root, "kalman", MONDAY, a=[RACE], b=[RACE], c=[RACE], gone=[RACE])
    save_results(root, "align", MONDAY, a=[RACE])
    save_results(root, "kalman", TUESDAY, a="skipped", b=[replace(RACE, seconds=0.25)], c="skipped")
    folder = root / "benchmarks/results/kalman"
    sources = [(test.name, record.commit) for test, record in store.current(folder)]
    assert sources == [("a", "abc"), ("b", "def"), ("c", "abc")]
    text = pages(root)["performance.md"]
    assert "Measured at commits abc, def." in text
    assert "| 12x; 24x; 12x |" in text

    save_results(root, "kalman", replace(TUESDAY, created="2026-01-07"), a="failed", b="skipped")
    assert [record.created for record in store.history(folder).values()] == [
        "2026-01-06",
        "2026-01-07",
    ]


def test_pytest_stores_what_passed_and_no_figure_of_what_failed(tmp_path):
    (file := tmp_path / "test_novel.py").write_text(BENCHMARKS)
    command = [sys.executable, "-m", "pytest", "-p", "benchmarks.conftest", f"--store={tmp_path}"]
    done = subprocess.run([*command, file], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    ((path, record),) = store.history(tmp_path / "novel").items()
    assert record.title == "Novel things"
    assert record.outcomes == [
        Outcome("test_met", "passed", figures=[Figure("Memory", "3 MB", "5 MB", True)]),
        Outcome("test_wrong", "failed"),
        Outcome("test_absent", "skipped"),
    ]
    assert "numba" in record.software
    assert str(tmp_path) not in path.read_text()
