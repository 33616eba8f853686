import click

from gpustat._backend.device import use
from gpustat._cli import _options

_PARTS = "mixed", "kalman", "resample", "align", "io"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS, case_sensitive=False))
@_options.settings
def warm(parts: tuple[str, ...]) -> int:
    """Compile kernels ahead on all cores, so that first calls are quick.

    It serves the parts that you name, or all, on the CPU and on the GPU if there is one.
    """
    from gpustat._cli import _warming

    parts = parts or _PARTS
    with use(None) as device:
        pass
    shared = [_warming.cases(part) + _warming.workloads(part) for part in parts]
    failures = _warming.run([*map(_warming.examples, parts), *shared], "cpu")
    if device.is_gpu:
        failures += _warming.run(shared, device.name)
    for failure in failures:
        click.echo(f"failed: {failure}", err=True)
    devices = f"the CPU and {device.name}" if device.is_gpu else "the CPU"
    click.echo(f"The kernels of {', '.join(parts)} are compiled for {devices}.")
    return int(bool(failures))
