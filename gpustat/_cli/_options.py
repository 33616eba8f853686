"""Options that commands share."""

from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

import gpustat

quick = click.option("--quick", is_flag=True, help="Use small sizes.")


def output(name: str, description: str) -> Callable[..., Any]:
    """An option for a file to write. What would stop that is found before the work is done."""

    def check(_: Any, __: Any, path: Path | None) -> Path | None:
        if path and not path.parent.is_dir():
            raise click.BadParameter(f"there is no folder {path.parent}")
        if path and name == "--plot" and path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise click.BadParameter("its name must end in .png, .svg or .pdf")
        if path and name == "--plot" and not find_spec("matplotlib"):
            raise click.BadParameter("it needs matplotlib, which the extra 'plot' installs")
        return path

    kind = click.Path(dir_okay=False, path_type=Path)
    return click.option(name, type=kind, callback=check, help=description)


def device_and_threads(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --device and --threads, and run the command under them."""

    @click.option("--device", metavar="DEVICE", help="auto (the default), cpu, cuda or cuda:N.")
    @click.option("--threads", type=int, help="CPU threads; by default all.")
    @wraps(command)
    def configured(device: str | None, threads: int | None, **options: Any) -> Any:
        with gpustat.config(device=device, threads=threads):
            return command(**options)

    return configured
