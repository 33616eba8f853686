"""Options that commands share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

import gpustat

quick = click.option("--quick", is_flag=True, help="Use small sizes.")


def device_and_threads(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --device and --threads, and run the command under them."""

    @click.option("--device", metavar="DEVICE", help="auto (the default), cpu, cuda or cuda:N.")
    @click.option("--threads", type=int, help="CPU threads; by default all.")
    @wraps(command)
    def configured(device: str | None, threads: int | None, **options: Any) -> Any:
        with gpustat.config(device=device, threads=threads):
            return command(**options)

    return configured
