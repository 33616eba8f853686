"""Progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gpustat._backend import settings


@contextmanager
def progress(label: str | None, total: int | None) -> Iterator[Callable[[int], Any]]:
    """A function that advances a bar on standard error, shown once a job has run for a second."""
    wanted = settings.current().progress
    if label is None or not (sys.stderr and sys.stderr.isatty() if wanted is None else wanted):
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total, delay=1, leave=False, unit_scale=True) as bar:
        yield bar.update
