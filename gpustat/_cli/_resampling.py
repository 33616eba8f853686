"""What `bootstrap` and `permute` share: their options, and the way from a table to samples."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce, wraps
from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _options, _outputs
from gpustat.io._files.write import write_figure, write_table

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MAX_PRINTED = 10
_SPELLINGS = {
    "nan_policy='omit'": "--omit-missing",
    "pass keep_replicates=False": "leave out --plot",
    "n_resamples": "--resamples",
    "confidence_level": "--level",
}
_OPTIONS = (
    click.argument("data", type=FILE),
    click.argument("columns", nargs=-1),
    _options.sheet,
    _options.decimal,
    click.option("--statistic", metavar="NAME", help="Such as median, pearson or quantile(0.9)."),
    click.option("--group", metavar="COLUMN", help="Its labels divide the rows into samples."),
    click.option(
        "--first", metavar="LABEL", help="The group that comes first, or the positive label."
    ),
    click.option("--event", metavar="COLUMN", help="For log_rank: 1 for an event, 0 if censored."),
    click.option("--strata", metavar="COLUMN", help="Stay among the rows with the same label."),
    click.option("--cluster", metavar="COLUMN", help="Rows with the same label go together."),
    click.option("--resamples", type=int, default=9999, help="How many to draw."),
    click.option("--omit-missing", is_flag=True, help="Leave out missing values."),
    _options.seed,
    _outputs.table("--out", "A CSV or TSV file for the results."),
    _outputs.plot("A PNG, SVG or PDF file for the distribution."),
)


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    return with_options(command, _OPTIONS)


def with_options(command: Callable[..., Any], shared: tuple[Any, ...]) -> Callable[..., Any]:
    """Add the options, and name them in messages in place of the library's arguments."""

    @wraps(command)
    def translated(**given: Any) -> Any:
        try:
            return command(**given)
        except gpustat.InputError as error:
            message = re.sub("|".join(_SPELLINGS), lambda match: _SPELLINGS[match[0]], str(error))
            raise gpustat.InputError(message) from error

    return reduce(lambda done, option: option(done), reversed(shared), translated)


def say(choice: str) -> None:
    """Tell of a default that was chosen."""
    click.echo(choice, err=True)


def parse_statistic(text: str) -> Any:
    from gpustat.resample._statistics.catalogue import find_statistic

    text = text.strip().lower().replace("-", "_")
    if match := re.fullmatch(r"(quantile|trimmed_mean)[(:= ](\d*\.?\d+)\)?", text):
        return getattr(gpustat.resample, match[1])(float(match[2]))
    return find_statistic(text, None, None)


def compares_models(statistic: Any) -> bool:
    from gpustat.resample._statistics.classifiers import ModelDifference

    return isinstance(statistic, ModelDifference)


@dataclass
class Table:
    """A file's rows, the columns to analyse, and those in other roles by their option."""

    path: Path
    frame: Any
    columns: list[str]
    roles: dict[str, str]

    @classmethod
    def read(
        cls, path: Path, columns: tuple[str, ...], extra: tuple[str, ...], **roles: str | None
    ) -> "Table":
        """Without `columns`, they are all the numeric ones that have no other role."""
        from gpustat.io._cells import table

        source = table.Table(path, roles.pop("sheet"), roles.pop("decimal"))
        given = {role: name for role, name in roles.items() if name}
        labels = [name for role, name in given.items() if role in ("group", "strata", "cluster")]
        named = list(dict.fromkeys([*columns, *extra, *given.values()]))
        taken = {"", *(name.lower() for name in named)}
        others = [] if columns else [name for name in source.header if name.lower() not in taken]
        frame = source.read([*named, *others], labels)
        numeric = frame[others].select_dtypes("floating")
        columns = columns or tuple(numeric.dropna(axis=1, how="all"))
        if not columns:
            raise gpustat.InputError(f"{path} has no column of numbers to analyse")
        return cls(path, frame, list(columns), given)

    def require_complete(self, omit: bool, *extra: str) -> None:
        """A row without a label, an event or one of `extra` is dropped if `omit`."""
        needed = list(dict.fromkeys([*self.roles.values(), *extra]))
        if omit:
            self.frame = self.frame.dropna(subset=needed)
            return
        missing = self.frame[list(dict.fromkeys(needed + self.columns))].isna()
        if missing.to_numpy().any():
            line = missing.any(axis=1).idxmax()
            raise gpustat.InputError(
                f"{self.path}, line {line}: {missing.loc[line].idxmax()} is missing; "
                "correct it, or pass --omit-missing"
            )

    def groups(self, first: str | None) -> list[Any]:
        """The labels: `first`, and then in falling order, so that 1 is compared with 0."""
        labels = sorted(self.frame[self.roles["group"]].unique().tolist(), reverse=True)
        if first is not None and first not in map(str, labels):
            raise gpustat.InputError(f"--first must be one of {labels[:20]}, not {first!r}")
        if len(labels) < 2:
            raise gpustat.InputError(
                f"{self.roles['group']} must hold at least two labels, but has {labels}"
            )
        counts = self.frame[self.roles["group"]].value_counts()
        if counts.min() == 1 and counts.max() > 5:  # Among larger groups, it is most likely a slip.
            line = self.frame[self.roles["group"]].eq(counts.idxmin()).idxmax()
            raise gpustat.InputError(
                f"{self.path}, line {line}: no other row has the {self.roles['group']} "
                f"{counts.idxmin()!r}; correct the label, or leave the row out"
            )
        return sorted(labels, key=lambda label: str(label) != first)

    def samples(self, statistic: Any, first: str | None) -> list[Any]:
        """By group, which also puts the rows in that order; or else the columns."""
        if "event" in self.roles and statistic.name != "log_rank":
            raise gpustat.InputError("--event is for --statistic log_rank")
        if compares_models(statistic):
            return self._labels_and_models(statistic.name, first)
        values = self.numbers(statistic.name == "chi_square")
        if "event" in self.roles:
            values = values.apply(gpustat.resample.survival, events=self.frame[self.roles["event"]])
        if "group" in self.roles:
            if statistic.is_rowwise or statistic.samples == (1, 1):
                raise gpustat.InputError(
                    f"{statistic.name} does not compare groups, so leave out --group"
                )
            labels, groups = self.groups(first), self.frame[self.roles["group"]]
            samples = [values[groups == label] for label in labels]
            sizes = (f"{label} ({len(x):,} rows)" for label, x in zip(labels, samples, strict=True))
            say(f"Samples: {', then '.join(sizes)}")
            self.frame = self.frame.loc[[line for sample in samples for line in sample.index]]
            return samples
        if statistic.samples == (1, 1):
            return [values]
        min_samples, max_samples = statistic.samples
        if not min_samples <= len(self.columns) <= (max_samples or len(self.columns)):
            needs = (
                "--group or " * (not statistic.is_rowwise)
                + str(min_samples)
                + " or more" * (not max_samples)
            )
            raise gpustat.InputError(
                f"{statistic.name} needs {needs} columns, "
                f"but has {self.columns[:20]}; name them after the file"
            )
        say(f"Paired columns: {', '.join(self.columns)}")
        return [values[name] for name in self.columns]

    def _labels_and_models(self, statistic: str, first: str | None) -> list[Any]:
        if len(self.columns) != 3 or "group" in self.roles:
            raise gpustat.InputError(
                f"{statistic} takes no --group, and three columns: the true labels, and those of "
                f"two models; name them after the file in place of {self.columns[:20]}"
            )
        name, *models = self.columns
        say(f"Labels: {name}; models: {models[0]} less {models[1]}")
        if statistic == "accuracy_difference":
            is_text = all(self.frame[column].dtype.kind not in "fi" for column in self.columns)
            values = self.frame if is_text else self.numbers()
            return [values[column] for column in self.columns]
        labels, scores = self.frame[name], replace(self, columns=models).numbers()
        distinct = sorted(labels.dropna().unique().tolist())
        by_text = {f"{x:g}" if isinstance(x, float) else str(x): x for x in distinct}
        if len(by_text) != 2:
            raise gpustat.InputError(f"{name} must hold two labels, but has {list(by_text)[:20]}")
        positive = list(by_text)[-1] if first is None else first
        if positive not in by_text:
            raise gpustat.InputError(f"--first must be one of {list(by_text)}, not {first!r}")
        say(f"Positive label: {positive}; choose the other with --first")
        is_positive = labels.eq(by_text[positive]).astype(float).where(labels.notna())
        return [is_positive, *(scores[model] for model in models)]

    def numbers(self, categories: bool = False) -> Any:
        values = self.frame[list(dict.fromkeys(self.columns))].copy()
        for name in [name for name, kind in values.dtypes.items() if kind.kind not in "fi"]:
            if not categories:
                raise gpustat.InputError(f"{self.path}: {name} holds text, but must hold numbers")
            values[name] = values[name].rank(method="dense")
        return values

    def labels(self, role: str) -> Any:
        return self.frame[self.roles[role]] if role in self.roles else None

    def scheme(self) -> Any:
        if "cluster" in self.roles:
            return gpustat.resample.Clusters(self.labels("cluster"), strata=self.labels("strata"))
        return gpustat.resample.Strata(self.labels("strata")) if "strata" in self.roles else None


def report(result: Any, out: Path | None, plot: Path | None) -> None:
    table = result.to_frame()
    click.echo(result)
    if len(table) > _MAX_PRINTED and not out:
        say(f"That is a part of the {len(table):,} rows; --out FILE saves them all.")
    if out:
        axes = table.index.nlevels
        names = ["name"] if axes == 1 else [f"axis_{axis}" for axis in range(axes)]
        write_table(table.rename_axis(names).reset_index(), out)
        say(f"Wrote {len(table):,} row(s) to {out}")
    if plot:
        write_figure(result.plot().figure, plot)
        say(f"Drew the result in {plot}")
