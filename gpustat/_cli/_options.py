"""Options that commands share."""

from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from typing import Any

import click

import gpustat

_CONNECT_SECONDS = 10

quick = click.option("--quick", is_flag=True, help="Use small sizes.")
seed = click.option("--seed", type=click.IntRange(0), default=0, help="For all that is drawn.")
sheet = click.option(
    "--sheet", metavar="NAME", help="The sheet to read, if a workbook has several."
)
decimal = click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The decimal mark, if the numbers do not show whether 1.250 is 1250.",
)


def settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --device, --threads and --memory, and run the command under them."""

    @click.option("--device", metavar="DEVICE", help="auto (the default), cpu, cuda or cuda:N.")
    @click.option("--threads", type=int, help="CPU threads; by default all.")
    @click.option("--memory", metavar="SIZE", help="What one step may allocate, such as 8GB.")
    @wraps(command)
    def configured(
        device: str | None, threads: int | None, memory: str | None, **options: Any
    ) -> Any:
        with gpustat.config(device=device, threads=threads, memory=memory):
            return command(**options)

    return configured


def scheduler(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --scheduler, and run the command on that cluster."""

    @click.option("--scheduler", metavar="ADDRESS", help="Spread the work over a Dask cluster.")
    @wraps(command)
    def connected(scheduler: str | None, **options: Any) -> Any:
        if scheduler is None:
            return command(**options)
        with _client(scheduler) as client, gpustat.config(cluster=client):
            return command(**options)

    return connected


def _client(address: str) -> Any:
    if not find_spec("distributed"):
        raise gpustat.InputError("--scheduler needs Dask, which the extra 'dask' installs")
    from distributed import Client

    try:
        if not address.strip():  # Dask would start a cluster of its own.
            raise ValueError("it is empty")
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise gpustat.InputError(f"--scheduler {address} cannot be reached: {error}") from None
