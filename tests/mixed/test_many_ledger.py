"""What many fits ask of a GPU. The counts must not grow with the number of responses."""

import pytest

from gpustat.bench._suites import many
from tests.kalman.test_ledger import counts_of

LIMITS = {"launches": 10, "waits": 2, "copies": 3}


@pytest.mark.usefixtures("simulator")
def test_only_the_responses_go_up_whatever_their_number():
    trials = [many.WORKLOADS["reml-many"].prepare(count) for count in (2, 9)]
    few, more = (counts_of(trial.run) for trial in trials)
    for kind, limit in LIMITS.items():
        assert few[kind] == more[kind] <= limit, kind
    assert more["bytes_up"] == trials[1].inputs[1].nbytes
