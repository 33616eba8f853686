"""The options of the command `mixed` that give it A, G and H."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

import gpustat
from gpustat._errors import warn

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEEDS = {"A": ("pedigree",), "G": ("genotypes",), "H": ("pedigree", "genotypes")}
_OPTIONS = (
    click.option("--pedigree", type=FILE, help="Animals, sires and dams. It is A in the formula."),
    click.option("--pedigree-sheet", metavar="NAME", help="As --sheet, for the pedigree."),
    click.option(
        "--pedigree-columns",
        nargs=3,
        metavar="ANIMAL SIRE DAM",
        help="Their names, or without a header their positions from 0.",
    ),
    click.option(
        "--genetic-group",
        "groups",
        multiple=True,
        metavar="ID",
        help="A parent that stands for a group.",
    ),
    click.option(
        "--unknown-parent",
        "unknown",
        multiple=True,
        metavar="CODE",
        help="A further code for an unknown parent, such as 9999.",
    ),
    click.option(
        "--family-ids/--no-family-ids",
        default=None,
        help="Whether PLINK's ids become FID_IID. By default no id may be in two families.",
    ),
    click.option("--inbreeding/--no-inbreeding", default=True, help="Whether A accounts for it."),
    click.option(
        "--genotypes",
        type=click.Path(path_type=Path),
        help="PLINK, VCF, BCF, BLUPF90 or a 0/1/2 table. It is G, and with --pedigree also H.",
    ),
    click.option(
        "--dosages/--no-dosages",
        default=None,
        help="Whether --scan tests a VCF's DS or a PGEN's dosages. By default it does for PGEN.",
    ),
    click.option(
        "--ungenotyped",
        type=click.Choice(["refuse", "drop", "unrelated"]),
        default="refuse",
        help="What G and a scan do with the records of animals that have no genotypes.",
    ),
    click.option("--maf", default=0.0, help="Drop markers with a rarer minor allele."),
    click.option("--call-rate", default=0.0, help="Drop markers with a lower call rate."),
    click.option("--animal-call-rate", default=0.0, help="Drop genotypes with a lower call rate."),
    click.option(
        "--loco/--no-loco",
        default=None,
        help="Whether --scan leaves each marker's chromosome out of G or H. By default it does "
        "if there are several.",
    ),
    click.option("--blend", default=0.05, help="The pedigree's share in H."),
    click.option("--tune/--no-tune", default=True, help="Whether H matches G to the pedigree."),
)


class Sources(NamedTuple):
    pedigree: Path | None
    pedigree_sheet: str | None
    pedigree_columns: tuple[str, str, str] | None
    groups: tuple[str, ...]
    unknown: tuple[str, ...]
    family_ids: bool | None
    inbreeding: bool
    genotypes: Path | None
    dosages: bool | None
    ungenotyped: str
    maf: float
    call_rate: float
    animal_call_rate: float
    loco: bool | None
    blend: float
    tune: bool

    def require_for(self, formula: str) -> None:
        for name, needed in _NEEDS.items():
            if _uses(formula, name) and not all(getattr(self, option) for option in needed):
                files = " and ".join(f"--{option} FILE" for option in needed)
                raise gpustat.InputError(f"the formula has a term in {name}(...), so give {files}")

    def warn_if_unused(self, formula: str, is_scanned: bool) -> None:
        if self.pedigree and not _uses(formula, "[AH]"):
            warn("no term uses --pedigree; write (1 | A(id)) for related animals")
        if self.genotypes and not (_uses(formula, "[GH]") or is_scanned):
            warn("no term uses --genotypes; write (1 | G(id)), or H(id) with a pedigree")

    def read(self, formula: str) -> dict[str, Any]:
        """The relations by name. Each is described as it is read."""
        relations: dict[str, Any] = {}
        if self.pedigree:
            columns = [
                int(name) if name.isdigit() else name for name in self.pedigree_columns or ()
            ]
            relations["A"] = gpustat.io.read_pedigree(
                self.pedigree,
                columns=columns or None,
                unknown=self.unknown,
                family_ids=self.family_ids,
                groups=self.groups,
                use_inbreeding=self.inbreeding,
                sheet=self.pedigree_sheet,
            )
            inbred, use = relations["A"].inbreeding, "used" if self.inbreeding else "ignored"
            click.echo(
                f"{relations['A']}; inbreeding is {use}: "
                f"mean {inbred.mean():.4g}, highest {inbred.max():.4g}"
            )
        if self.genotypes:
            relations["G"] = gpustat.io.read_genotypes(
                self.genotypes,
                maf=self.maf,
                call_rate=self.call_rate,
                animal_call_rate=self.animal_call_rate,
                family_ids=self.family_ids,
                ungenotyped="refuse" if self.ungenotyped == "drop" else self.ungenotyped,
                dosages=self.dosages,
            )
            click.echo(relations["G"])
        if _uses(formula, "H"):
            parts = relations["A"], relations["G"]
            relations["H"] = gpustat.mixed.SingleStep(*parts, self.blend, self.tune)
            click.echo(relations["H"])
        return relations

    def records(
        self, table: Any, formulas: list[str], relations: dict[str, Any], is_scanned: bool
    ) -> Any:
        """The table, less the rows that --ungenotyped drop leaves out."""
        from gpustat.mixed._design.formula import parse_all
        from gpustat.mixed._design.ids import known_animals

        if self.ungenotyped != "drop" or not self.genotypes:
            return table
        terms = [term for part in parse_all(formulas) for term in part.random]
        needed = {term.columns for term in terms if term.relation == "G"}
        scanned = [term for term in terms if term.relation and is_scanned][:1]
        needed |= {term.columns[:1] for term in scanned if term.relation == "A"}
        for columns in needed:
            is_genotyped = relations["G"].has(table[columns[0]])
            for dams in columns[1:]:
                is_genotyped &= relations["G"].has(table[dams]) | (
                    known_animals(table[dams], dams)[0] < 0
                )
            # Where no id matches, the model says what the ids look like.
            table = table[is_genotyped] if is_genotyped.any() else table
        return table


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add them, and pass them to the command as its `sources`."""

    @wraps(command)
    def gathered(**given: Any) -> Any:
        sources = Sources._make(map(given.pop, Sources._fields))
        return command(sources=sources, **given)

    for option in reversed(_OPTIONS):
        gathered = option(gathered)
    return gathered


def _uses(formula: str, relation: str) -> bool:
    return bool(re.search(rf"\|\s*(?:[^()|]*:\s*)?{relation}\s*\(", formula))
