"""The `gpustat-engine` command. Commands import the engine when they run, so help is quick."""

import gc
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import click

import gpustat
from gpustat._cli._outputs import guard

# Each public module here holds the command of its name.
_NAMES = [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]


@click.group(
    commands=[guard(getattr(import_module(f"{__name__}.{name}"), name)) for name in _NAMES],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(gpustat.__version__)
def engine() -> None:
    """Mixed models, Kalman filters, resampling and alignment on GPUs and SIMD CPUs."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Bad input gives one line and exit status 2."""
    gc.set_threshold(100_000)  # Collecting during the imports is a sixth of a short command's time.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: click.echo(f"warning: {message}", err=True)
            sys.exit(engine.main(args, "gpustat-engine", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        sys.exit(0)
    except click.ClickException as error:
        _fail(error.format_message(), 2)
    except (gpustat.InputError, gpustat.DeviceError, OSError) as error:
        _fail(str(error), 2)
    except click.Abort:
        _fail("interrupted", 130)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(status)
