"""What the commands `align` and `search` share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

import gpustat
from gpustat._cli import _options, _outputs
from gpustat.io._sequences.alignments import FORMAT_OF_ENDING, FORMATS, format_for
from gpustat.io._sequences.columns import checked_columns

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)

_DEFAULT_GAPS = {  # BLAST's defaults for each matrix.
    "BLOSUM45": (15, 2),
    "BLOSUM50": (13, 2),
    "BLOSUM62": (11, 1),
    "BLOSUM80": (10, 1),
    "BLOSUM90": (10, 1),
    "PAM30": (9, 1),
    "PAM70": (10, 1),
    "PAM250": (14, 2),
}
_DNA_GAPS = 5, 2

_OPTIONS = (
    click.option(
        "--query-type",
        type=click.Choice(["sequences", "pssm", "msa"]),
        default="sequences",
        help="QUERIES may be one profile instead: a PSSM, or a multiple alignment.",
    ),
    click.option(
        "--matrix",
        type=click.Path(),
        metavar="NAME|FILE",
        help="For proteins the default is BLOSUM62.",
    ),
    click.option("--match", type=int, help="The score of equal bases; by default 2."),
    click.option("--mismatch", type=int, help="The score of unequal bases; by default -3."),
    click.option("--gap-open", type=int, help="A gap of k costs OPEN + k * EXTEND."),
    click.option("--gap-extend", type=int, help="By default 11/1 for BLOSUM62 and 5/2 for DNA."),
    click.option(
        "--check-alphabet/--no-check-alphabet",
        default=True,
        help="Refuse what looks like DNA under a protein matrix, and the reverse.",
    ),
    click.option("--format", type=click.Choice(FORMATS), help="Of the output."),
    click.option(
        "--columns",
        metavar="NAMES",
        help='Of the format blast, under BLAST\'s names, as in "std qlen stitle".',
    ),
    _outputs.file("--out", "The output file.", *FORMAT_OF_ENDING),
)


@dataclass(frozen=True)
class Choices:
    """The shared options, each None where it was not given."""

    query_type: str
    matrix: str | None
    match: int | None
    mismatch: int | None
    gap_open: int | None
    gap_extend: int | None
    check_alphabet: bool
    format: str | None
    columns: str | None
    out: Path | None

    def read_queries(self, path: str, *samples: Any, translates: bool = False) -> tuple[Any, Any]:
        """The queries and their scoring. `samples` are sequences that they will meet."""
        from gpustat.align._sequences.letters import is_nucleotide
        from gpustat.align._sequences.translation import holds_nucleotides
        from gpustat.io._files.lines import stem

        align, io = gpustat.align, gpustat.io
        if self.query_type == "pssm":
            profile = io.read_pssm(path)
            return profile, self._scoring(is_nucleotide(profile.letters))
        if self.query_type == "msa":
            rows = io.read_msa(path)
            letters = ["".join(filter(str.isalpha, row.upper())) for row in rows.values()]
            scoring = self._scoring(holds_nucleotides(align.Sequences(letters, literal=True)))
            return align.Profile.from_msa(rows, scoring, stem(path)), scoring
        queries = io.read_sequences(path)
        is_dna = not translates and all(map(holds_nucleotides, [queries, *samples]))
        return queries, self._scoring(is_dna)

    def _scoring(self, is_dna: bool) -> Any:
        from gpustat.align import Scoring
        from gpustat.align._sequences.letters import is_nucleotide

        scores = {k: v for k in ("match", "mismatch") if (v := getattr(self, k)) is not None}
        if self.matrix is None:
            matrix = (Scoring.dna(**scores) if scores or is_dna else Scoring()).matrix
        elif scores:
            raise gpustat.InputError("give either --matrix, or --match and --mismatch")
        elif self.matrix.upper() in _DEFAULT_GAPS:
            matrix = Scoring(self.matrix).matrix
        elif Path(self.matrix).exists():
            matrix = gpustat.io.read_matrix(self.matrix)
        else:
            names = ", ".join(_DEFAULT_GAPS)
            raise gpustat.InputError(f"--matrix {self.matrix} is neither a file nor one of {names}")
        defaults = (
            _DNA_GAPS if is_nucleotide(matrix.letters) else _DEFAULT_GAPS.get(matrix.name, (11, 1))
        )
        given = self.gap_open, self.gap_extend
        gaps = (
            cost if cost is not None else default
            for cost, default in zip(given, defaults, strict=True)
        )
        return Scoring(matrix, *gaps, check_alphabet=self.check_alphabet)

    def write(self, alignments: Any, default: str, max_evalue: float | None = None) -> None:
        io, format = gpustat.io, self.format or default
        if format == "blast" and getattr(alignments, "statistics", "none") == "none":
            click.echo("There are no E-values, so the last column is the raw score.", err=True)
        options: dict[str, Any] = {"max_evalue": max_evalue, "columns": self.columns}
        if self.out:
            io.write_alignments(alignments, self.out, format, **options)
        else:
            click.echo(io.format_alignments(alignments, format, **options), nl=False)


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the shared options, and pass them to the command as `choices`."""

    @wraps(command)
    def gathered(**given: Any) -> Any:
        if given["out"]:
            given["format"] = format_for(given["out"], given["format"])
        if given["columns"] is not None:
            checked_columns(given["columns"])
            if given["format"] not in (None, "blast"):
                raise gpustat.InputError(f"--columns needs the format blast, not {given['format']}")
            given["format"] = "blast"
        choices = Choices(**{name: given.pop(name) for name in Choices.__annotations__})
        if list(given.values()).count("-") > 1:
            raise gpustat.InputError("only one of the two files can be standard input")
        return command(choices=choices, **given)

    decorated = _options.scheduler(_options.settings(gathered))
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
