"""Real data that ship with the package. data/README.md gives their sources and licences."""

from pathlib import Path

import numpy as np
import pandas as pd

from gpustat.align import Sequences
from gpustat.mixed import Genotypes, Pedigree

_FOLDER = Path(__file__).parent / "data"


def folder() -> Path:
    """The folder that holds the files of the real examples, with a README of their sources.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> from gpustat import datasets, io
    >>> io.read_table(datasets.folder() / "cd4.csv").shape
    (20, 2)
    """
    return _FOLDER


def bluetits() -> tuple[pd.DataFrame, Pedigree]:
    """Records of 828 cross-fostered blue tits, and their pedigree (Hadfield et al. 2007)."""
    birds = pd.read_csv(_FOLDER / "bluetit_pedigree.csv")
    return pd.read_csv(_FOLDER / "bluetit.csv"), Pedigree(birds["id"], birds["sire"], birds["dam"])


def wheat() -> tuple[pd.DataFrame, Genotypes]:
    """Standardised yields of 599 wheat lines in four environments, and their 1,279 markers."""
    with np.load(_FOLDER / "wheat.npz") as stored:
        calls = 2 * np.unpackbits(stored["present"], axis=0, count=len(stored["ids"]))
        genotypes = Genotypes(calls, stored["ids"], stored["markers"])
    return pd.read_csv(_FOLDER / "wheat.csv"), genotypes


def nile() -> pd.Series:
    """The annual flow of the Nile at Aswan from 1871 to 1970 (Cobb 1978)."""
    return pd.read_csv(_FOLDER / "nile.csv", index_col="year")["volume"]


def airline() -> pd.Series:
    """International airline passengers in thousands a month, 1949 to 1960 (Box and Jenkins)."""
    table = pd.read_csv(_FOLDER / "airline.csv", index_col="month", parse_dates=True)
    return table["passengers"].asfreq("MS")


def us_gdp() -> pd.Series:
    """Real GDP of the United States in billions of 2005 dollars, by quarter from 1959 to 2009.

    Returns
    -------
    pandas.Series

    Examples
    --------
    >>> from gpustat import datasets
    >>> len(datasets.us_gdp())
    203
    """
    table = pd.read_csv(_FOLDER / "us_gdp.csv")
    return table["gdp"].set_axis(pd.PeriodIndex(table["quarter"], freq="Q"))


def cd4() -> pd.DataFrame:
    """CD4 counts of 20 patients, at baseline and after one year (DiCiccio and Efron 1996)."""
    return pd.read_csv(_FOLDER / "cd4.csv")


def haemoglobin() -> Sequences:
    """The alpha and beta chains of human haemoglobin (Swiss-Prot)."""
    chains = pd.read_csv(_FOLDER / "haemoglobin.csv")
    return Sequences(chains["sequence"], chains["name"])
