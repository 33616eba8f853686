"""Check, test, sanitize and time this commit on the first GPU, and write one record.

The exit status is 1 if something failed, 2 without a GPU, and 3 if a stage ran out of time.
"""

import sys
import time
from pathlib import Path

import click

from gpustat._backend import gpu


def _json_file(context, parameter, path):
    if path.suffix != ".json" or not path.resolve().parent.is_dir():
        raise click.BadParameter("name a .json file in a folder that exists")
    return path


def _patterns(name, what):
    return click.option(name, multiple=True, default=["*"], help=f"A pattern of {what} to run.")


@click.command(help=__doc__)
@click.option("--out", type=Path, default="gpu-report.json", callback=_json_file)
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=7.5, show_default=True)
@click.option("--commit", help="The commit to name in the record, if git cannot tell.")
@_patterns("--cases", "the cases of `check`")
@_patterns("--tests", "the files of tests, such as 'tests/kalman/*',")
@_patterns("--workloads", "the workloads of `bench`")
@click.option("--size", type=click.Choice(["quick", "standard"]), default="standard")
@click.option("--simulate", is_flag=True, help="Try this command with the simulator for a GPU.")
def main(out, **options):
    start = time.monotonic()
    if not options["simulate"] and (problem := gpu.probe(0).problem):
        click.echo(f"There is no GPU to report on: {problem}", err=True)
        sys.exit(2)
    from benchmarks.gpu_report.stages import Report  # It takes seconds to import.

    record = Report(start, **options).run()
    click.echo(f"\n{record}\n")
    record.save(out)
    click.echo(f"Wrote {out} after {time.monotonic() - start:.0f} s.")
    is_cut_short = any(stage.status == "cut short" for stage in record.outcomes)
    sys.exit(1 if not record.is_right else 3 if is_cut_short else 0)


if __name__ == "__main__":
    main()
