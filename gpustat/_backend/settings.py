"""What `gpustat.config` and the environment ask for."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from gpustat._errors import InputError

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class Cluster:
    """A Dask client, and by digest the futures of the arrays that its last job sent."""

    client: Any
    held: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Settings:
    """The choices of the enclosing `config` blocks; None where none was made."""

    device: str | None = None
    threads: int | None = None
    memory: int | None = None
    progress: bool | None = None
    cluster: Cluster | None = None
    automatic: str | None = None  # What "auto" means within a call that has weighed its job.
    is_abandoned: Callable[[], bool] = bool  # On a worker: whether the caller has given up.


_settings = ContextVar("gpustat_settings", default=Settings())  # noqa: B039 (it is frozen)
current = _settings.get


@contextmanager
def config(
    *,
    device: str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
    cluster: "Client | Literal[False] | None" = None,
) -> Iterator[None]:
    """Change settings inside a `with` block, for the calling thread only.

    A setting that you leave out keeps the value that it has outside the block.

    Parameters
    ----------
    device : str, optional
        "auto", "cpu", "cuda" or "cuda:N". The default is GPUSTAT_DEVICE, or else "auto".
    threads : int, optional
        CPU threads. The default is GPUSTAT_THREADS, or else every core that the process may use.
    memory : int or str, optional
        The most that one call may allocate on its device, in bytes or as in "8GB".
    progress : bool, optional
        Whether long jobs show a bar. By default they do on a terminal.
    cluster : dask.distributed.Client or False, optional
        A cluster over which studies and batch calls spread, or False for none.

    Returns
    -------
    context manager

    Examples
    --------
    >>> import gpustat
    >>> with gpustat.config(device="cpu", threads=2, memory="1GB"):
    ...     gpustat.resample.bootstrap(([3, 1, 4, 1, 5, 9, 2, 6],), "mean", rng=1).device
    'cpu'
    """
    chosen: dict[str, Any] = {
        "device": None if device is None else parse_device(device),
        "threads": None if threads is None else _parse_threads(threads, "threads"),
        "memory": None if memory is None else _parse_bytes(memory),
        "progress": progress,
    }
    chosen = {name: value for name, value in chosen.items() if value is not None}
    if cluster is not None:
        chosen["cluster"] = None if cluster is False else _parse_cluster(cluster)
    with applied(replace(current(), **chosen)):
        yield


@contextmanager
def applied(settings: Settings) -> Iterator[None]:
    token = _settings.set(settings)
    try:
        yield
    finally:
        _settings.reset(token)


def default_device() -> str:
    variable = "GPUSTAT_DEVICE"
    return current().device or parse_device(os.environ.get(variable) or "auto", variable)


def thread_count() -> int:
    if threads := current().threads:
        return threads
    if text := os.environ.get("GPUSTAT_THREADS"):
        return _parse_threads(text, "GPUSTAT_THREADS")
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parse_device(device: object, source: str = "device") -> str:
    name = str(device).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise InputError(f"{source} must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    return name


def _parse_cluster(client: Any) -> Cluster:
    if not hasattr(client, "scatter") or client.asynchronous:
        raise InputError(
            f"cluster must be a dask.distributed.Client that is not asynchronous, not {client!r}"
        )
    if client.status != "running":
        raise InputError(f"the client given as cluster is {client.status}")
    return Cluster(client)


def _parse_threads(threads: object, source: str) -> int:
    if not re.fullmatch(r"[1-9]\d*", str(threads).strip()):
        raise InputError(f"{source} must be a whole number of at least 1, not {threads!r}")
    return int(str(threads))


def _parse_bytes(memory: object) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([kmgt]?)(i?)b?", str(memory).strip().lower())
    if not match or float(match[1]) == 0:
        raise InputError(f"memory must be a number of bytes or a size like '8GB', not {memory!r}")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
