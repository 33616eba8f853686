from pathlib import Path
from typing import TYPE_CHECKING

import click

import gpustat
from gpustat._cli import _options, _outputs

if TYPE_CHECKING:
    from gpustat.bench._trial import Size

_RECORD = click.Path(exists=True, dir_okay=False, path_type=Path)


class _RunsByDefault(click.Group):
    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        names_one = args and args[0] in self.commands
        return super().parse_args(context, args if names_one else ["run", *args])


@click.group(cls=_RunsByDefault)
def bench() -> None:
    """Measure this machine, compare two records, or chart several."""


@bench.command(epilog="For saved records, see 'bench compare --help' and 'bench report --help'.")
@click.argument("workloads", nargs=-1)
@_options.quick
@click.option("--large", is_flag=True, help="Use sizes that fill an H100.")
@click.option("--rounds", default=7, help="Timings of each workload.")
@_outputs.file("--json", "Save a record.", ".json")
@_options.settings
def run(
    workloads: tuple[str, ...], quick: bool, large: bool, rounds: int, json: Path | None
) -> int:
    """Time WORKLOADS, by default all, on every usable device. They may be patterns: 'kalman-*'.

    The word 'run' may be left out. The exit status is 1 if an answer is wrong.
    """
    if quick and large:
        raise click.UsageError("give --quick or --large, not both")
    size: Size = "quick" if quick else "large" if large else "standard"
    record = gpustat.bench.run(workloads or "*", size=size, rounds=rounds)
    click.echo(record)
    if json:
        record.save(json)
    return int(not record.is_right)


@bench.command()
@click.argument("old", type=_RECORD)
@click.argument("new", type=_RECORD)
@click.option("--tolerance", default=0.1, help="The share that counts as none.")
def compare(old: Path, new: Path, tolerance: float) -> int:
    """Compare two records. The exit status is 1 if NEW is wrong, or slower beyond noise."""
    from gpustat.bench._compare import summary

    changes = gpustat.bench.compare(*map(gpustat.bench.load, (old, new)), tolerance=tolerance)
    click.echo(summary(changes))
    return int(any(change.is_regression for change in changes))


@bench.command()
@click.argument("records", type=_RECORD, nargs=-1, required=True)
@_outputs.file("--out", "The page to write; by default standard output.", ".html", ".htm")
def report(records: tuple[Path, ...], out: Path | None) -> None:
    """Chart RECORDS in one HTML page, under their files' names. Give the oldest first."""
    from gpustat.io._files.endings import compression_of
    from gpustat.io._files.write import write_text

    unpacked = (Path(path.stem) if compression_of(path) else path for path in records)
    names = [click.format_filename(path.stem) for path in unpacked]
    if len(set(names)) < len(names):
        names = [f"{number}. {name}" for number, name in enumerate(names, 1)]
    page = gpustat.bench.report(dict(zip(names, map(gpustat.bench.load, records), strict=True)))
    if out:
        write_text(page, out)
    else:
        click.echo(page.encode(), nl=False)
