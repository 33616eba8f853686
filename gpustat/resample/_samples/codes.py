"""Labels of strata and clusters as integer codes."""

from typing import Any

import numpy as np

from gpustat._backend.arrays import Integers, gpu_of, to_host
from gpustat._errors import InputError


def codes_of(labels: Any, name: str, observations: int) -> Integers:
    """0, 1, ... for the distinct labels, in the order of their first appearance."""
    import pandas as pd

    shape = np.shape(labels if hasattr(labels, "shape") else np.array(labels, object))
    if shape != (observations,):
        raise InputError(
            f"{name} needs one label for each of the {observations:,} observations, but has the "
            f"shape {shape}; for unpaired samples, labels run over all of them in order"
        )
    codes = pd.factorize(pd.Series(labels if gpu_of(labels) is None else to_host(labels)))[0]
    if codes.min() < 0:
        raise InputError(f"the label at {codes.argmin()} in {name} is missing")
    return codes.astype(np.int32)


def straddles(clusters: Integers, groups: Integers) -> Any:
    """Marks some observations of each cluster that lies in more than one group."""
    of_cluster = np.empty(clusters.max() + 1, groups.dtype)
    of_cluster[clusters] = groups
    return of_cluster[clusters] != groups


def require_nested(clusters: Integers, groups: Integers, group: str, hint: str) -> None:
    if (misplaced := straddles(clusters, groups)).any():
        raise InputError(
            f"the cluster of observation {misplaced.argmax()} lies in more than one {group}; {hint}"
        )
