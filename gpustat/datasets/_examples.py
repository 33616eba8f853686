"""Real data that ship with the package. data/README.md gives their sources and licences."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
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


def bluetits() -> tuple[pd.DataFrame, "Pedigree"]:
    """Records of 828 cross-fostered blue tit chicks, and their pedigree.

    Returns
    -------
    records : pandas.DataFrame
        For each chick `animal`: its standardised `tarsus` length, `back` colour and `hatchdate`,
        its `dam`, the `fosternest` that reared it, and its `sex`.
    pedigree : gpustat.mixed.Pedigree
        The chicks and their parents.

    References
    ----------
    Hadfield, J. D., Nutall, A., Osorio, D. and Owens, I. P. F. (2007). Testing the phenotypic
    gambit: phenotypic, genetic and environmental correlations of colour. Journal of Evolutionary
    Biology 20, 549-557.

    Examples
    --------
    >>> from gpustat import datasets
    >>> records, pedigree = datasets.bluetits()
    >>> len(records), len(pedigree)
    (828, 1040)
    """
    from gpustat.mixed import Pedigree

    birds = pd.read_csv(_FOLDER / "bluetit_pedigree.csv")
    return pd.read_csv(_FOLDER / "bluetit.csv"), Pedigree(birds["id"], birds["sire"], birds["dam"])


def wheat() -> tuple[pd.DataFrame, "Genotypes"]:
    """Grain yields of 599 of CIMMYT's wheat lines in four environments, and their 1,279 markers.

    Returns
    -------
    yields : pandas.DataFrame
        Each line's `id`, and its standardised yields `env1`, `env2`, `env4` and `env5`.
    genotypes : gpustat.mixed.Genotypes
        The lines are inbred, so each call is 0 or 2.

    Examples
    --------
    >>> from gpustat import datasets
    >>> yields, genotypes = datasets.wheat()
    >>> yields.shape, genotypes.to_frame().shape
    ((599, 5), (599, 1279))
    """
    from gpustat.mixed import Genotypes

    with np.load(_FOLDER / "wheat.npz") as stored:
        calls = 2 * np.unpackbits(stored["present"], axis=0, count=len(stored["ids"]))
        genotypes = Genotypes(calls, stored["ids"], stored["markers"])
    return pd.read_csv(_FOLDER / "wheat.csv"), genotypes


def nile() -> pd.Series:
    """The annual flow of the Nile at Aswan from 1871 to 1970.

    Returns
    -------
    pandas.Series
        The volume in hundreds of millions of cubic metres, by year.

    References
    ----------
    Cobb, G. W. (1978). The problem of the Nile: conditional solution to a changepoint problem.
    Biometrika 65, 243-251.

    Examples
    --------
    >>> from gpustat import datasets
    >>> datasets.nile().head(2).to_dict()
    {1871: 1120, 1872: 1160}
    """
    return pd.read_csv(_FOLDER / "nile.csv", index_col="year")["volume"]


def airline() -> pd.Series:
    """The monthly number of international airline passengers from 1949 to 1960.

    Returns
    -------
    pandas.Series
        Thousands of passengers, by the first day of the month.

    References
    ----------
    Box, G. E. P. and Jenkins, G. M. (1976). Time Series Analysis: Forecasting and Control, revised
    edition. Holden-Day.

    Examples
    --------
    >>> from gpustat import datasets
    >>> datasets.airline().head(3).tolist()
    [112, 118, 132]
    """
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
    """CD4 counts of 20 patients with HIV, before and after a year of treatment.

    Returns
    -------
    pandas.DataFrame
        The counts in hundreds, in the columns `baseline` and `oneyear`.

    References
    ----------
    DiCiccio, T. J. and Efron, B. (1996). Bootstrap confidence intervals. Statistical Science 11,
    189-228.

    Examples
    --------
    >>> from gpustat import datasets
    >>> datasets.cd4().mean().round(2).to_dict()
    {'baseline': 3.29, 'oneyear': 4.09}
    """
    return pd.read_csv(_FOLDER / "cd4.csv")


def haemoglobin() -> "Sequences":
    """The alpha and beta chains of human haemoglobin, from Swiss-Prot.

    Returns
    -------
    gpustat.align.Sequences

    Examples
    --------
    >>> from gpustat import datasets
    >>> chains = datasets.haemoglobin()
    >>> chains.names, chains.lengths.tolist()
    (('HBA_HUMAN', 'HBB_HUMAN'), [142, 147])
    """
    from gpustat.align import Sequences

    chains = pd.read_csv(_FOLDER / "haemoglobin.csv")
    return Sequences(chains["sequence"], chains["name"])
