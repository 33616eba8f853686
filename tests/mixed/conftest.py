import pytest

from gpustat import datasets
from gpustat.mixed import Model
from tests.mixed.cases import TITS


@pytest.fixture(scope="session")
def tits():
    """Builds a model of the blue tits, with some columns replaced."""
    data, pedigree = datasets.bluetits()
    return lambda formula=TITS, **columns: Model(
        formula, data.assign(**columns), relations={"A": pedigree}
    )
