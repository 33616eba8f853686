"""What `permanova` and `mantel` share: their options, and the table that describes the samples."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _options
from gpustat._cli._resampling import say, with_options

_OPTIONS = (
    click.option("--id", "key", metavar="COLUMN", help="The samples' labels; by default found."),
    click.option("--strata", metavar="COLUMN", help="Permute among samples with the same label."),
    click.option("--cluster", metavar="COLUMN", help="Samples with the same label go together."),
    click.option("--resamples", type=int, default=9999, help="How many permutations to draw."),
    _options.sheet,
    _options.decimal,
    _options.seed,
    _options.settings,
)


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    return with_options(command, _OPTIONS)


def read_samples(
    path: Path, distances: Any, formula: str | None, given: dict[str, Any]
) -> tuple[Any, Any]:
    """The formula's columns, labelled and ordered as the distances are, and the scheme."""
    from gpustat.io._cells.table import Table
    from gpustat.resample._samples import terms

    table = Table(path, given["sheet"], given["decimal"])
    is_labelled = distances.index.dtype.kind != "i"
    key = given["key"] or (_find_key(table, set(distances.index)) if is_labelled else None)
    keys = [] if key is None else [key]
    columns = [name for name in table.header if name != key or name in (formula or "")]
    variables = terms.parse(formula, columns).variables if formula else []
    roles = [name for name in (given["strata"], given["cluster"]) if name]
    declared = zip(table.header, map(str.lower, table.descriptions), strict=False)
    groups = [name for name, kind in declared if kind == "categorical" and name in variables]
    labels = [*keys, *groups, *(name for name in roles if name not in variables)]
    frame = table.read(list(dict.fromkeys(variables + labels + roles)), labels, keys)
    frame = frame.astype(dict.fromkeys(groups, "category"))
    if is_labelled:
        frame = frame.dropna(subset=keys)
        frame = frame.set_axis(frame[key].astype(str).to_numpy())
        frame = frame[frame.index.isin(distances.index)]
        for problem, samples in (
            ("no row", distances.index.difference(frame.index)),
            ("several rows", frame.index[frame.index.duplicated()].unique()),
        ):
            if len(samples):
                raise gpustat.InputError(
                    f"{path} has {problem} for {len(samples):,} sample(s), such as {samples[0]!r}"
                )
        frame = frame.loc[distances.index]
    elif keys or len(frame) != len(distances):
        raise gpustat.InputError(
            f"the distances have no labels, so {path} must have their {len(distances):,} samples "
            "in order, and there can be no --id"
        )
    else:
        say(f"The distances have no labels, so they are matched to the rows of {path} in order")
        frame = frame.set_axis(distances.index)

    strata = frame[given["strata"]] if given["strata"] else None
    if given["cluster"]:
        return frame[variables], gpustat.resample.Clusters(frame[given["cluster"]], strata=strata)
    return frame[variables], None if strata is None else gpustat.resample.Strata(strata)


def _find_key(table: Any, labels: set[str]) -> str:
    """The first column among those that hold the most of the samples' labels."""
    columns = zip(*table.sample, strict=False)
    held = [len(labels.intersection(cells)) for cells in columns][: len(table.header)]
    key: str = table.header[held.index(max(held))]
    say(f"Samples' labels: {key or 'the first column'}; choose another column with --id")
    return key
