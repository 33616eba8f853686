import click

import gpustat
from gpustat._backend.device import use
from gpustat._backend.settings import default_device, thread_count
from gpustat._cli import _options


@click.command()
@_options.settings
def check() -> int:
    """Compare every GPU kernel with the CPU. The exit status is 1 if any differs."""
    asked, gpus = default_device(), gpustat.devices()[1:]
    if asked == "cpu":
        raise gpustat.InputError("check compares a GPU with the CPU, so the device cannot be cpu")
    names = [gpu.name for gpu in gpus if gpu.usable] if asked == "auto" else [asked]
    if not names:
        click.echo(f"There is no GPU to check: {gpus[0].description}")
    elif thread_count() > 1:
        _compile_ahead(names[0])
    different = 0
    for name in names:
        for comparison in gpustat.bench.check(name):
            click.echo(f"{name:<8}{comparison}")
            different += not comparison.agrees
    if names:
        click.echo(
            f"{different} case(s) differ." if different else "Every case agrees with the CPU."
        )
    return int(different > 0)


def _compile_ahead(gpu: str) -> None:
    """One process compiles on one core. A case that fails here fails again in the comparison."""
    from gpustat._cli import _warming

    with use(gpu):  # It refuses a GPU that is not usable, before any wait.
        pass
    jobs = [_warming.cases(part) for part in _warming.FAMILY_OF_PART]
    for device in ("cpu", gpu):
        _warming.run(jobs, device)
