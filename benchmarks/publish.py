"""`python -m benchmarks.publish` writes the stored results into the README and the manual.

It fills what lies between `<!-- generated: NAME -->` and `<!-- end -->`. NAME is `runs`,
`headline`, `chart`, `gpu`, a benchmark file (`kalman` for test_kalman.py), or `others` for the
files that have no block of their own.
"""

import re
from dataclasses import replace

from benchmarks import chart, store
from gpustat import bench
from gpustat.bench._formatting import digits, duration
from gpustat.io._files.write import write_text

README, PERFORMANCE, CHART = "README.md", "docs/performance.md", "docs/speed.svg"
BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _text(value):
    return re.sub(r"([\\`*_|<\[\]])", r"\\\1", " ".join(value.split()))


def _table(header, rows):
    """Columns with nothing in them are left out."""
    columns = [k for k in range(len(header)) if any(row[k] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line[k] for k in columns)} |\n" for line in lines)


def _target(row):
    if row.target == "none":
        return "" if row.is_met else "**missed**"
    return _text(row.target) + ("" if row.is_met else ", **missed**")


def _figures(row):
    """Ours, and how it stands to the peer's."""
    if not row.peer:
        return _text(row.figure), ""
    speedup = row.peer_seconds / row.seconds
    ratio = f"{digits(speedup)}x" if speedup >= 1 else f"{digits(1 / speedup)} runs of"
    return duration(row.seconds), f"{ratio} {_text(row.peer)} ({duration(row.peer_seconds)})"


def _headlines(results):
    """The rows that are marked for it, or else a file's first race with a speed-up to reach."""
    for suite in results.values():
        rows = [(row, test.run) for test in suite.tests.values() for row in test.rows if row.peer]
        marked = [(row, run) for row, run in rows if row.headline]
        races = [(replace(r, headline=r.name), run) for r, run in rows if r.target.endswith("x")]
        yield from marked or races[:1]


class Blocks:
    """The generated text for results by benchmark file."""

    def __init__(self, results):
        self._results, self._headlines = results, list(_headlines(results))
        self._runs = store.distinct_runs(
            t for suite in results.values() for t in suite.tests.values()
        )

    def _number(self, run):
        return str(self._runs.index(run) + 1) if len(self._runs) > 1 else ""

    def runs(self):
        rows = [
            [
                self._number(run),
                run.date,
                run.commit,
                _text(run.hardware),
                _text("; ".join(f"{name} {version}" for name, version in run.software.items())),
            ]
            for run in self._runs
        ]
        note = f"The rows below are from {len(rows)} runs, and each names its own.\n\n"
        return note * (len(rows) > 1) + _table(
            ["Run", "Date", "Commit", "Machine", "Software"], rows
        )

    def file(self, name):
        rows = []
        for test, outcome in self._results[name].tests.items():
            number = self._number(outcome.run)
            if outcome.status != "passed":
                status = "**failed**" if outcome.status == "failed" else "skipped"
                rows.append([f"`{test}`".replace("|", r"\|"), status, "", "", number])
            for row in outcome.rows:
                job = "↳ " * row.name.startswith(" ") + _text(row.name)
                rows.append([job, *_figures(row), _target(row), number])
        return (
            _table(["Job", "Measured", "Against the peer", "Target", "Run"], rows) if rows else ""
        )

    def others(self, placed):
        return "\n".join(
            f"## {_text(suite.title)}\n\n{self.file(name)}"
            for name, suite in self._results.items()
            if name not in placed
        )

    def _source(self):
        runs = [run for run in self._runs if any(run == other for _, other in self._headlines)]
        machines = dict.fromkeys(
            f"{run.hardware.partition(',')[0]} ({run.software['simd']})" for run in runs
        )
        return f"One thread of {' or '.join(machines)}" + f", in {len(runs)} runs" * (len(runs) > 1)

    def headline(self):
        rows = [
            [_text(row.headline), *_figures(row), _target(row), self._number(run)]
            for row, run in self._headlines
        ]
        tests = [test for suite in self._results.values() for test in suite.tests.values()]
        met = [row.is_met for test in tests for row in test.rows if row.target != "none"]
        failed = sum(test.status == "failed" for test in tests)
        tally = f"Of all {len(met)} targets, {met.count(False) or 'none'} missed"
        tally += f"; {failed} benchmark(s) failed" * bool(failed)
        table = _table(["Job", "Time", "Against the peer", "Target", "Run"], rows)
        return f"{_text(self._source())}. {tally}.\n\n{table}" if rows else f"{tally}.\n"

    def chart(self):
        return f"![Our time beside the peers' on the same jobs]({CHART})\n" * bool(self._headlines)

    def picture(self):
        rows = [row for row, _ in self._headlines]
        return rows and chart.svg(rows, f"{self._source()}. Each pair has its own scale.")


def gpu_table(folder):
    """From the newest record of `gpustat-engine bench` there. Its name ends in its commit."""
    records = {path: bench.load(path) for path in folder.glob("*.json")}
    if not records:
        return ""
    path, record = max(records.items(), key=lambda item: item[1].created)
    (card,) = {record.devices[row.device].model for row in record.measurements}
    rows = [
        [f"`{row.name}`", _text(row.description), duration(row.median)]
        for row in record.measurements
        if not row.problem
    ]
    commit = path.stem.rpartition("-")[2]
    source = f"One {card}, at commit {commit}, with CuPy {record.software['cupy']}."
    return f"{_text(source)}\n\n{_table(['Workload', 'Job', 'Time'], rows)}"


def generate(root):
    """By path, the text that the results under `root` give."""
    if not (results := store.read_all(root / "benchmarks/results")):
        return {}
    pages = {name: (root / name).read_text(encoding="utf-8") for name in (README, PERFORMANCE)}
    placed = [match[2] for match in BLOCK.finditer(pages[PERFORMANCE])]
    blocks = Blocks({name: results[name] for name in (*placed, *results) if name in results})
    texts = {name: blocks.file(name) for name in results} | {
        "runs": blocks.runs(),
        "others": blocks.others(placed),
        "headline": blocks.headline(),
        "chart": blocks.chart(),
        "gpu": gpu_table(root / "benchmarks/results/gpu"),
    }

    def fill(match):
        text = texts.get(match[2], "Not measured yet.\n")
        return match[1] + (text and f"\n{text}\n") + match[3]

    files = {name: BLOCK.sub(fill, page) for name, page in pages.items()} | {
        CHART: blocks.picture()
    }
    return {root / name: text for name, text in files.items() if text}


if __name__ == "__main__":
    for path, text in generate(store.ROOT).items():
        write_text(text, path)
