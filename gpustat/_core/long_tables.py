"""The signs that the columns of a table are not its series: it is long, or turned."""

import re
from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

ID_NAMES = {"id", "series", "series_id", "unique_id"}
_MAX_COLUMNS, _SAMPLE = 12, 20_000
_PERIOD = re.compile(r"(?<!\d)(19|20)\d\d((0[1-9]|1[0-2])(\d\d)?)?(?!\d)")


def are_periods(headings: Sequence[Any]) -> bool:
    """Whether most of the headings name years, or months or days with their years."""
    has_year = [bool(_PERIOD.search(str(heading))) for heading in headings[:200]]
    return sum(has_year) > max(2, len(has_year) / 2)


def ids_and_steps(table: pd.DataFrame) -> list[Any]:
    """Two columns of numbers of which one counts on evenly for each value of the other, if any."""
    if not 3 <= table.shape[1] <= _MAX_COLUMNS:
        return []
    numbers = table.iloc[:_SAMPLE].select_dtypes("number")
    repeating = [item for item in numbers.items() if 1 < item[1].nunique() <= 0.8 * len(numbers)]
    for (id_name, ids), (step_name, steps) in permutations(repeating, 2):
        ids, steps = (cells.to_numpy(float, na_value=np.nan) for cells in (ids, steps))
        order = np.lexsort([steps, ids])
        gaps = np.diff(steps[order])[np.diff(ids[order]) == 0]
        if len(gaps) >= 8 and gaps.min() > 0 and np.mean(gaps == gaps.min()) >= 0.8:
            return [id_name, step_name]
    return []
