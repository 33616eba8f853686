"""What alignments ask of a GPU. The counts must not grow with the number or length of sequences."""

import pytest

from gpustat.bench._suites import WORKLOADS
from tests.kalman.test_ledger import counts_of


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize(
    ("name", "sizes", "launches", "waits"),
    [
        ("protein-scores", [(1, 2), (4, 20)], 10, 2),
        ("dna-pairs", [(40, 150), (1000, 150)], 8, 3),
        ("dna-packed", [(40, 150), (1000, 150)], 8, 3),
        ("dna-long", [(1, 1100), (1, 2000)], 40, 10),
        ("edit-distance", [(2, 100), (20, 1000)], 1, 2),
    ],
)
def test_a_workload_keeps_to_its_limits_at_two_sizes(name, sizes, launches, waits):
    few, many = (counts_of(WORKLOADS[name].prepare(size).run) for size in sizes)
    assert few["launches"] == many["launches"] <= launches
    assert few["waits"] == many["waits"] <= waits


@pytest.mark.usefixtures("simulator")
def test_packed_pairs_send_their_numbers_and_get_back_little_more_than_their_records():
    counts = counts_of(WORKLOADS["dna-packed"].prepare((1000, 150)).run)
    assert counts["bytes_up"] < 17 * 1000
    assert counts["bytes_down"] < 60 * 1000
