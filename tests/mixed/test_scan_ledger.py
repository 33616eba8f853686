"""What a scan and the genotype products ask of a GPU."""

import pytest

from gpustat.bench._suites import WORKLOADS
from tests.kalman.test_ledger import counts_of

pytestmark = pytest.mark.usefixtures("simulator")


@pytest.mark.parametrize(
    ("name", "launches", "waits"), [("genotype-products", 12, 4), ("marker-scan", 60, 10)]
)
def test_the_counts_do_not_grow_with_the_markers(name, launches, waits):
    few, many = (counts_of(WORKLOADS[name].prepare((100, m)).run) for m in (200, 1500))
    assert few["launches"] == many["launches"] <= launches
    assert few["waits"] == many["waits"] <= waits
    # The calls stay on the GPU, and only a few numbers travel for each marker.
    assert many["bytes_up"] - few["bytes_up"] <= 8 * 1300
