"""Series and frames whose labels are ids, which are compared as text."""

from typing import Any

import numpy as np
import pandas as pd

from gpustat._core.labels import labels_of, match_labels
from gpustat.mixed._design.ids import as_ids


def rows_by_id(value: Any, ids: Any, name: str, owner: str) -> Any:
    """The rows of a Series or frame in the order of the ids. Anything else stays as it is."""
    if not has_labels(value):
        return value
    labelled = value.set_axis(as_ids(value.index, name))
    return match_labels(labelled, as_ids(ids, owner), name, owner)


def has_labels(value: Any) -> bool:
    """Whether it is a Series or frame whose rows are not just numbered from 0."""
    labels = labels_of(value)
    return labels is not None and not labels.equals(pd.RangeIndex(len(labels)))


def rows_named(frame: Any, ids: Any, name: str, owner: str) -> Any:
    """The rows of a frame that is given along with their ids.

    Its labels may be those ids in another order, or other names that the ids replace.
    """
    if np.shape(ids) != frame.shape[:1] or frame.index.equals(labels_of(ids)):
        return frame
    labels, texts = as_ids(frame.index, name), as_ids(ids, owner)
    is_label = labels.unique().get_indexer(texts) >= 0
    # A column of ids and a frame that come from one table share its labels, in any order.
    rows = labels_of(ids)
    is_same_table = rows is not None and rows.isin(frame.index).all()
    # The numbers of rows, which start at 0, equal some ids by chance.
    is_numbered = frame.index.dtype.kind in "iuf" and (is_same_table or 0 in frame.index)
    is_moved = (is_label & (texts != labels)).any() and not is_numbered
    if has_labels(frame) and (is_label.all() or is_moved):
        return rows_by_id(frame, ids, name, owner)
    return match_labels(frame, rows, name, owner) if is_same_table else frame
