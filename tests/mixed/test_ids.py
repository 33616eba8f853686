"""Ids as users have them: in any dtype, misspelt, or standing for an unknown animal."""

import numpy as np
import pandas as pd
import pytest

from gpustat import InputError, mixed
from gpustat.mixed._ids import refuse_near_misses


@pytest.mark.parametrize("dtype", [">i4", ">u2", ">f8", ">U2"])
def test_byte_order_changes_no_pedigree(dtype):
    columns = np.array([[1, 2, 3, 4], [0, 0, 1, 1], [0, 0, 2, 3]]).astype(dtype)
    assert mixed.Pedigree(*columns).inbreeding.to_dict() == {"1": 0, "2": 0, "3": 0, "4": 0.25}


@pytest.mark.parametrize(
    ("known", "given", "cause"),
    [
        (["007", "120"], [120, 7], "'7' in id differs from '007' only by leading zeros"),
        ([7, 120], ["007"], "'007' in id differs from '7' only by leading zeros"),
        (["NL007"], ["NL7"], "leading zeros"),
        (["Bull", "Cow"], ["Calf", "BULL"], "'BULL' in id differs from 'Bull' only by letter case"),
    ],
)
def test_near_misses_are_refused(known, given, cause):
    with pytest.raises(InputError, match=cause):
        refuse_near_misses(pd.Index(known), pd.Index(given), "id")
    refuse_near_misses(pd.Index([*map(str, known + given)]).unique(), pd.Index(given), "id")
