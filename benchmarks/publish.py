"""`python -m benchmarks.publish` writes the stored results into the README and the manual.

It fills what lies between `<!-- generated: NAME -->` and `<!-- end -->`. NAME is `machine`,
`threads`, `headline`, `gpu`, `others` for the files that have no block of their own, or benchmark
files that share a table (`kalman long_series` for test_kalman.py and test_long_series.py).
Targets stay in the stored results, since they mean nothing to a user.
"""

import re
import statistics
from fnmatch import fnmatch
from typing import NamedTuple

from benchmarks import store
from gpustat import bench
from gpustat.bench._formatting import digits, duration
from gpustat.io._files.write import write_text

README, PERFORMANCE = "README.md", "docs/performance.md"
BLOCK = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
TWO_THREADS = "  two threads"
# Patterns of the names of figures that help no user to choose, mostly because they measure us
# against ourselves. They take their indented figures with them.
UNPUBLISHED = (
    "*two threads",
    "*an iteration",
    "*sweeps for each",
    "*farthest from*",
    "*pyhmmer stopped after Forward",
    "Fit *, 100,000 series x *",
    "Search of * streamed proteins, not *",
    "The command * on a small file",
    "Compile *",
    "*memory beyond the warm process",
    "PERMANOVA * B = *999",  # The same races against scikit-bio's faster engine are shown.
    "First *",
)
# Peers that are only one step of the job. Such a race is shown with our time alone.
YARDSTICKS = (
    "CHOLMOD's factorisation",
    "SciPy's solve",
    "40 of SciPy's CG",
    "a matrix product",
    "linear BLUP",
)
# For a GPU record's commit, the workloads that still run the CUDA kernels that were timed. Whoever
# rewrites a job removes it here. A record that is not listed counts as current.
NOT_REWRITTEN = {
    "9682090": (),
    "d1f0377": ("kalman-*", "smoother-*", "scan-*", "fit-*", "auto-*"),
}


class GpuTime(NamedTuple):
    measurement: bench.Measurement
    card: str
    commit: str

    @property
    def is_current(self):
        return _matches(self.measurement.name, NOT_REWRITTEN.get(self.commit, "*"))

    def __str__(self):
        time = duration(self.measurement.median)
        return f"{time} at {self.commit}{'' if self.is_current else ' †'}"


def _matches(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns)


def _text(value):
    return re.sub(r"([\\`*_|<\[\]])", r"\\\1", " ".join(value.split()))


def _table(header, rows):
    """Columns with nothing in them are left out."""
    columns = [k for k in range(len(header)) if any(row[k] for row in rows)]
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "".join(f"| {' | '.join(line[k] for k in columns)} |\n" for line in lines)


def _cells(figure):
    """Our result, the peer's, and their ratio."""
    if not figure.peer:
        return _text(figure.text), "", ""
    if figure.peer in YARDSTICKS:
        return duration(figure.seconds), "", ""
    peer = f"{_text(figure.peer)}: {duration(figure.peer_seconds)}"
    return duration(figure.seconds), peer, f"{digits(figure.peer_seconds / figure.seconds)}x"


def _by_age(records):
    return sorted(records, key=lambda record: record.created)


def _commits(records):
    commits = list(dict.fromkeys(record.commit[:7] for record in _by_age(records)))
    return f"commit{'s' * (len(commits) > 1)} {', '.join(commits)}"


def _published(results):
    """Each figure that the manual shows, with its record."""
    for outcome, record in results:
        is_job_shown = True
        for figure in outcome.figures:
            is_shown = not _matches(figure.name, UNPUBLISHED)
            is_job_shown = is_job_shown if figure.name.startswith(" ") else is_shown
            if is_shown and is_job_shown:
                yield figure, record


def results_table(results):
    shown = list(_published(results))
    rows, races = [], {}
    for figure, _ in shown:
        row = ["↳ " * figure.name.startswith(" ") + _text(figure.name), *_cells(figure)]
        if (first := races.setdefault(figure.name, row) if row[2] else row) is row:
            rows.append(row)
        else:  # A job has one row, however many peers it has raced.
            first[2:] = map("; ".join, zip(first[2:], row[2:], strict=True))
    table = _table(["Job", "gpustat", "Peer", "Speed-up"], rows)
    return table and f"{table}\nMeasured at {_commits(record for _, record in shown)}.\n"


def machine(results):
    """Each machine, with the newest software that ran on it."""
    software = {}
    for record in _by_age(record for outcome, record in results if outcome.figures):
        software.setdefault(record.devices["cpu"].model, {}).update(record.software)
    return "\n".join(
        _text(f"{hardware}, with {'; '.join(map(' '.join, versions.items()))}.") + "\n"
        for hardware, versions in software.items()
    )


def threads(results):
    figures = (figure for outcome, _ in results for figure in outcome.figures)
    gains = [float(row.text.partition("x")[0]) for row in figures if row.name == TWO_THREADS]
    if not gains:
        return ""
    return (
        f"Over {len(gains)} of the jobs on this page, two threads were {min(gains):.1f} to "
        f"{max(gains):.1f} times as fast as one, with a median of {statistics.median(gains):.1f}.\n"
    )


def gpu_times(folder):
    """By the job's description, its newest time on a GPU."""
    times = {}
    for path, record in store.history(folder).items():
        if not record.commit or any("simulated" in gpu.model for gpu in record.devices.values()):
            raise ValueError(f"{path} must come from a real GPU, and name its commit")
        for row in record.measurements:
            if row.device != "cpu" and not row.problem:
                card = _text(record.devices[row.device].model.partition(",")[0])
                times[row.description] = GpuTime(row, card, record.commit[:7])
    return times


def gpu_table(times):
    """A table for each card and commit. The times of jobs that were rewritten are left out."""
    tables = {}
    for time in (time for time in times.values() if time.is_current):
        row = [_text(time.measurement.description), duration(time.measurement.median)]
        tables.setdefault(f"{time.card} at commit {time.commit}", []).append(row)
    return "\n".join(
        f"{_table(['Job', 'Time'], rows)}\nMeasured on one {source}.\n"
        for source, rows in tables.items()
    )


def headline(results, times):
    """The figures that are marked for the README, with a GPU's time for the same job."""
    marked = [(row, record) for test, record in results for row in test.figures if row.headline]
    rows = [[_text(row.headline), *_cells(row), str(times.get(row.name, ""))] for row, _ in marked]
    records = [record for _, record in marked]
    cpus = dict.fromkeys(
        f"{record.devices['cpu'].model.partition(',')[0]} ({record.software['simd']})"
        for record in records
    )
    notes = [f"The CPU is an {_text(' or '.join(cpus))}, timed at {_commits(records)}."]
    shown = [times[row.name] for row, _ in marked if row.name in times]
    if cards := dict.fromkeys(time.card for time in shown):
        notes.append(f"The GPU is an {' or '.join(cards)}, and each of its times names its commit.")
    if not all(time.is_current for time in shown):
        notes.append("A job marked † has since been rewritten, and no GPU has timed its new code.")
    table = _table(["Job", "One CPU thread", "Peer, on one thread", "Speed-up", "GPU"], rows)
    return "\n".join([table, *notes, ""])


def generate(root):
    """By path, the text that the results under `root` give."""
    folder = root / "benchmarks/results"
    suites = {path.name: store.current(path) for path in sorted(folder.iterdir())}
    times = gpu_times(folder / "gpu")
    pages = {name: (root / name).read_text(encoding="utf-8") for name in (README, PERFORMANCE)}
    blocks = [match[2] for match in BLOCK.finditer(pages[PERFORMANCE])]
    placed = " ".join(blocks).split()

    def results_of(names):
        return [result for name in dict.fromkeys(names) for result in suites.get(name, [])]

    everything = results_of([*placed, *suites])
    others = (
        f"## {_text(results[0][1].title)}\n\n{table}"
        for name, results in suites.items()
        if name not in placed and (table := results_table(results))
    )
    texts = {block: results_table(results_of(block.split())) for block in blocks} | {
        "others": "\n".join(others),
        "machine": machine(everything),
        "threads": threads(everything),
        "headline": headline(everything, times),
        "gpu": gpu_table(times),
    }

    def fill(match):
        text = texts.get(match[2], "")
        return match[1] + (text and f"\n{text}\n") + match[3]

    return {root / name: BLOCK.sub(fill, page) for name, page in pages.items()}


if __name__ == "__main__":
    for path, text in generate(store.ROOT).items():
        write_text(text, path)
