"""The chromosomes that markers lie on, and genotypes with some of them left out."""

import numpy as np
import pandas as pd

from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.device import Device
from gpustat._backend.resident import Resident
from gpustat.mixed._design.ids import as_ids
from gpustat.mixed._relations.centred import Centred
from gpustat.mixed._relations.genotypes import Genotypes

NO_CHROMOSOME = r"(?i)(?:chr_?)?(?:0*|-9|\.|na|un?|unk|unknown|unplaced)"


def chromosomes_of(markers: pd.DataFrame) -> pd.Index:
    """Each marker's chromosome, spelt so that "chr01" is "1", or NaN if it has none."""
    names = as_ids(markers.get("chromosome", np.zeros(len(markers))), "chromosome").fillna("")
    codes, names = names.factorize()
    spelt = names.str.upper().str.replace(r"^(?:CHR_?)?0*", "", regex=True)
    return spelt.where(~names.str.fullmatch(NO_CHROMOSOME))[codes]


class Remainder(Genotypes):
    """Genotypes in which some markers add nothing. They share the calls and G of the `whole`."""

    def __init__(self, whole: Genotypes, is_left_out: np.ndarray) -> None:
        derived = "_frequencies", "_scale"
        vars(self).update(
            {name: value for name, value in vars(whole).items() if name not in derived}
        )
        self._counts, self._resident = whole._counts * ~is_left_out[:, None], Resident()
        self._whole, self._left_out = whole, np.flatnonzero(is_left_out)

    def _on(self, device: Device) -> Centred:
        whole = self._whole._on(device)
        return self._resident.get(device, "calls", lambda: whole.recentred(self._frequencies))

    def _products(self, rows: Integers, columns: Integers, device: Device) -> Floats:
        products = self._whole._products(rows, columns, device)
        products -= self._whole._crossed(rows, columns, device, self._left_out)
        return products
