"""`python -m benchmarks.scaling [PATTERN...]` times each workload at two sizes, tenfold apart.

Memory is the peak that a call adds to its process, results included.
"""

import sys
from fnmatch import fnmatch

from benchmarks.processes import in_a_fresh_process
from gpustat.bench import WORKLOADS

JOB = """
from gpustat.bench import WORKLOADS

def status(key):
    return int(next(row.split()[1] for row in open("/proc/self/status") if key in row)) / 1e3

workload, result = WORKLOADS[%r], []
for size in %r:
    trial = workload.prepare(size)
    if not result:
        trial.run()  # Compiles.
    open("/proc/self/clear_refs", "w").write("5")  # Forgets the peak so far.
    before, start = status("VmRSS"), time.process_time()
    trial.run()
    result.append((time.process_time() - start, status("VmHWM") - before))
    del trial
"""
# These take seconds at their standard size, which is then the larger of the two.
LONG = "blup*", "reml-*", "gibbs", "gblup", "fit-*", "max-t-*", "dna-long"
SECOND_GROWS = "bootstrap-[mp]*", "protein-scores", "dna-long"


def sizes(name):
    standard = WORKLOADS[name].standard
    growing = int(matches(name, SECOND_GROWS))

    def scaled(factor):
        if isinstance(standard, int):
            return int(standard * factor)
        return tuple(
            int(size * factor) if i == growing else size for i, size in enumerate(standard)
        )

    return list(map(scaled, (0.1, 1) if matches(name, LONG) else (1, 10)))


def matches(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns)


if __name__ == "__main__":
    for name in (name for name in WORKLOADS if matches(name, sys.argv[1:] or "*")):
        ((short, little), (long, much)), _ = in_a_fresh_process(JOB % (name, sizes(name)))
        print(
            f"{name:<18}{sizes(name)!s:<36}{short:8.3f} s{long:8.3f} s{long / short:6.1f}x"
            f"{little:8.0f} MB{much:8.0f} MB",
            flush=True,
        )
