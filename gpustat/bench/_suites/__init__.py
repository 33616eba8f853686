"""A suite per family. A workload is a public call on seeded data, with a test of its answer."""

from collections.abc import Iterator

from gpustat.bench._ceilings import probes
from gpustat.bench._suites import (
    align,
    bayes,
    distances,
    genomic,
    glmm,
    hmm,
    kalman,
    many,
    mixed,
    motifs,
    multiple,
    nonlinear,
    particles,
    resample,
    search,
    smoothing,
    trees,
)
from gpustat.bench._trial import Case, Workload

SUITES = (
    mixed,
    many,
    glmm,
    genomic,
    bayes,
    kalman,
    smoothing,
    nonlinear,
    particles,
    resample,
    distances,
    align,
    search,
    hmm,
    motifs,
    multiple,
    trees,
)

WORKLOADS: dict[str, Workload] = {
    name: workload for suite in SUITES for name, workload in suite.WORKLOADS.items()
}
FAMILIES: dict[str, str] = {name: suite.FAMILY for suite in SUITES for name in suite.WORKLOADS}


def cases() -> Iterator[Case]:
    for suite in (*SUITES, probes):
        yield from suite.cases()
