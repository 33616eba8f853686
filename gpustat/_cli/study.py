import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import click

import gpustat
from gpustat._cli import _options, _outputs


def _path_and_function(_: Any, __: Any, source: str) -> tuple[Path, str]:
    file, _, function = (source, "", "trial") if Path(source).exists() else source.rpartition(":")
    if not (Path(source).exists() or Path(file).is_file()):
        raise gpustat.InputError(f"there is no file or folder {source}")
    return Path(file), function


@click.command()
@click.argument("source", metavar="FILE[:FUNCTION] | FOLDER", callback=_path_and_function)
@click.option(
    "--grid", "conditions", multiple=True, metavar="NAME=A,B,...", help="A condition's values."
)
@click.option("--replicates", type=int, help="For each cell; by default 1,000.")
@click.option("--block", type=int, help="The replicates in one call; by default up to 100.")
@click.option("--seed", type=int, help="By default the folder's, else a new one.")
@click.option("--out", type=click.Path(path_type=Path), help="A folder to keep and resume in.")
@click.option("--same-trial", is_flag=True, help="Resume without replaying stored blocks.")
@click.option("--rerun", type=int, metavar="SEED", help="Run just this failed block of --out.")
@click.option("--truth", help="The true value, or the name that holds it.")
@click.option("--alpha", type=float, default=0.05, help="For the power.")
@_outputs.table("--summary", "A CSV file for the summary.")
@_outputs.plot("A PNG, SVG or PDF file for the summary.")
@_options.scheduler
@_options.settings
def study(
    source: tuple[Path, str],
    conditions: tuple[str, ...],
    seed: int | None,
    out: Path | None,
    same_trial: bool,
    rerun: int | None,
    truth: str | None,
    alpha: float,
    summary: Path | None,
    plot: Path | None,
    **sizes: int | None,
) -> int:
    """Run a simulation study, or summarise one's folder.

    FILE is Python that defines trial(rng, size, **cell), or another FUNCTION. It may also define
    grid, replicates and block, which the options override. The status is 1 if a block failed.
    """
    from gpustat._core.checks import fraction
    from gpustat.io._files.write import write_figure, write_table

    measuring = {"truth": truth and _value(truth), "alpha": fraction(alpha, "--alpha")}
    path, function = source
    if summary and not path.is_dir():
        _refuse_other_table(summary)
    opened = _watch({file.resolve() for file in (summary, plot) if file and file.is_file()})
    if path.is_dir():
        if conditions or out or same_trial or {seed, rerun, *sizes.values()} != {None}:
            raise gpustat.InputError(f"to run a study, give its Python file and --out {path}")
        result = gpustat.study.load(path)
    else:
        trial, defined = _read(path, function)
        if rerun is not None:
            _rerun(trial, out, rerun)
            return 0
        sizes = {name: defined.get(name) if n is None else n for name, n in sizes.items()}
        result = gpustat.study.run(
            trial,
            _grid(defined.get("grid"), conditions),
            **{name: size for name, size in sizes.items() if size is not None},
            rng=seed,
            out=out,
            same_trial=same_trial,
        )
    table = result.summary(**measuring)
    click.echo(f"{result._heading()} ({result.device})")
    click.echo(table.to_string(index=False, float_format="{:.6g}".format))
    if result.failures:
        click.echo(f"{result.failures[0]}\n{result.failures[0].traceback}", err=True, nl=False)
    if opened:
        raise gpustat.InputError(f"the trial reads {opened[0]}, so no option may overwrite it")
    if summary:
        write_table(table, summary)
    if plot:
        write_figure(result.plot(**measuring), plot)
    return int(bool(result.failures))


def _refuse_other_table(file: Path) -> None:
    """Only a summary is replaced, since a library may read the trial's data unseen by Python."""
    if not (file.is_file() and file.stat().st_size):
        return
    with suppress(gpustat.InputError):
        if {"replicates", "failed"} <= set(gpustat.io.read_table(file)):
            return
    raise gpustat.InputError(
        f"{file} is not a study's summary, and may be data that the trial reads; delete it, or "
        "give --summary another name"
    )


def _watch(files: set[Path]) -> list[Path]:
    """A list that gets those of the files that Python goes on to open, as a trial does its data."""
    opened = []

    def notice(event: str, arguments: tuple[Any, ...]) -> None:
        is_named = files and event == "open" and not isinstance(arguments[0], int)
        if is_named and (file := Path(os.path.realpath(os.fsdecode(arguments[0])))) in files:
            opened.append(file)

    if files:
        sys.addaudithook(notice)
        click.get_current_context().call_on_close(files.clear)  # A hook cannot be removed.
    return opened


def _read(file: Path, name: str) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The file runs as a module that is then forgotten, so that a cluster is sent its code."""
    sys.path.insert(0, str(file.resolve().parent))
    module = sys.modules["__study__"] = ModuleType("__study__")
    module.__file__, defined = str(file), vars(module)
    try:
        exec(compile(file.read_bytes(), file, "exec"), defined)
    except Exception as error:
        raise gpustat.InputError(f"{file} failed: {type(error).__name__}: {error}") from error
    del sys.modules["__study__"]
    if not callable(defined.get(name)):
        raise gpustat.InputError(f"{file} defines no function {name}; name yours as {file}:NAME")
    return defined[name], defined


def _grid(defined: Any, conditions: tuple[str, ...]) -> Any:
    given = {}
    for condition in conditions:
        name, _, values = (part.strip() for part in condition.partition("="))
        if not (name and values) or name in given:
            raise gpustat.InputError(f"--grid takes each name once, as n=20,50; not {condition!r}")
        given[name] = [_value(text.strip()) for text in values.split(",")]
    return (defined if isinstance(defined, dict) else {}) | given if given else defined


def _value(text: str) -> Any:
    """A number, bool or None if it reads as one, and else the text."""
    for read in int, float:
        with suppress(ValueError):
            return read(text)
    return {"True": True, "true": True, "False": False, "false": False, "None": None}.get(
        text, text
    )


def _rerun(trial: Callable[..., Any], out: Path | None, seed: int) -> None:
    """Its exception is not caught, so that Python prints the traceback or a debugger stops."""
    if out is None:
        raise gpustat.InputError("--rerun needs the study's folder, as --out")
    failure = {failure.seed: failure for failure in gpustat.study.load(out).failures}.get(seed)
    if failure is None:
        raise gpustat.InputError(f"no failed block in {out} has the seed {seed}")
    failure.rerun(trial)
    click.echo(f"Block {failure.block} now runs without an exception; run the study to keep it.")
