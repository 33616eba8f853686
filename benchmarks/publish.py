"""`python -m benchmarks.publish` writes the stored results into the README and the manual.

It fills what lies between `<!-- generated: NAME -->` and `<!-- end -->`. NAME is `machine`,
`headline`, `gpu`, a benchmark file (`kalman` for test_kalman.py), or `others` for the files that
have no block of their own. Targets stay in the stored results, since they mean nothing to a user.
"""

import re

from benchmarks import store
from gpustat import bench
from gpustat.bench._formatting import digits, duration
from gpustat.io._files.write import write_text

README, PERFORMANCE = "README.md", "docs/performance.md"
BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _text(value):
    return re.sub(r"([\\`*_|<\[\]])", r"\\\1", " ".join(value.split()))


def _table(header, rows):
    """Columns with nothing in them are left out."""
    columns = [k for k in range(len(header)) if any(row[k] for row in rows)]
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "".join(f"| {' | '.join(line[k] for k in columns)} |\n" for line in lines)


def _figures(row):
    """Ours, the peer's, and their ratio."""
    if not row.peer:
        return _text(row.figure), "", ""
    peer = f"{_text(row.peer)}: {duration(row.peer_seconds)}"
    return duration(row.seconds), peer, f"{digits(row.peer_seconds / row.seconds)}x"


def _commits(outcomes):
    commits = list(dict.fromkeys(run.commit[:7] for run in store.distinct_runs(outcomes)))
    return f"commit{'s' * (len(commits) > 1)} {', '.join(commits)}"


def results_table(results):
    measured = [test for test in results.tests.values() if test.rows]
    rows = [
        ["↳ " * row.name.startswith(" ") + _text(row.name), *_figures(row)]
        for test in measured
        for row in test.rows
    ]
    table = _table(["Job", "gpustat", "Peer", "Speed-up"], rows)
    return table and f"{table}\nMeasured at {_commits(measured)}.\n"


def machine(outcomes):
    """Each machine, with the newest software that ran on it."""
    software = {}
    for run in store.distinct_runs(outcomes):
        software.setdefault(run.hardware, {}).update(run.software)
    return "\n".join(
        _text(f"{hardware}, with {'; '.join(map(' '.join, versions.items()))}.") + "\n"
        for hardware, versions in software.items()
    )


class GpuRecord:
    """The newest record of `gpustat-engine bench` in a folder. Its name ends in its commit."""

    def __init__(self, folder):
        records = {path: bench.load(path) for path in folder.glob("*.json")}
        path, record = max(records.items(), key=lambda item: item[1].created)
        self.measurements = [row for row in record.measurements if not row.problem]
        (card,) = {record.devices[row.device].model for row in self.measurements}
        self.source = _text(f"{card.partition(',')[0]} at commit {path.stem.rpartition('-')[2]}")

    def time_of(self, description):
        times = (row.median for row in self.measurements if row.description == description)
        return next(map(duration, times), "")

    def table(self):
        rows = [
            [f"`{row.name}`", _text(row.description), duration(row.median)]
            for row in self.measurements
        ]
        return f"{_table(['Workload', 'Job', 'Time'], rows)}\nMeasured on one {self.source}.\n"


def headline(outcomes, gpu):
    """The rows that are marked for the README, with the GPU's time for the same job."""
    marked = [(row, test) for test in outcomes for row in test.rows if row.headline]
    rows = [[_text(row.headline), *_figures(row), gpu.time_of(row.name)] for row, _ in marked]
    tests = [test for _, test in marked]
    cpus = dict.fromkeys(
        f"{test.run.hardware.partition(',')[0]} ({test.run.software['simd']})" for test in tests
    )
    table = _table(["Job", "One CPU thread", "Peer, on one thread", "Speed-up", "GPU"], rows)
    cpu = f"The CPU is an {_text(' or '.join(cpus))} at {_commits(tests)}."
    return f"{table}\n{cpu} The GPU is an {gpu.source}.\n"


def generate(root):
    """By path, the text that the results under `root` give."""
    results = store.read_all(root / "benchmarks/results")
    gpu = GpuRecord(root / "benchmarks/results/gpu")
    pages = {name: (root / name).read_text(encoding="utf-8") for name in (README, PERFORMANCE)}
    placed = [match[2] for match in BLOCK.finditer(pages[PERFORMANCE])]
    results = {name: results[name] for name in (*placed, *results) if name in results}
    outcomes = [test for suite in results.values() for test in suite.tests.values()]
    texts = {name: results_table(suite) for name, suite in results.items()}
    others = (
        f"## {_text(suite.title)}\n\n{texts[name]}"
        for name, suite in results.items()
        if name not in placed
    )
    texts |= {
        "others": "\n".join(others),
        "machine": machine(outcomes),
        "headline": headline(outcomes, gpu),
        "gpu": gpu.table(),
    }

    def fill(match):
        text = texts.get(match[2], "")
        return match[1] + (text and f"\n{text}\n") + match[3]

    return {root / name: BLOCK.sub(fill, page) for name, page in pages.items()}


if __name__ == "__main__":
    for path, text in generate(store.ROOT).items():
        write_text(text, path)
