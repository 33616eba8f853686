"""Leaves out the records that lack something which the model needs."""

from collections.abc import Mapping
from typing import Any

from gpustat._errors import InputError
from gpustat.mixed._design.field import AR1
from gpustat.mixed._design.formula import Formula, RandomSpec
from gpustat.mixed._design.matrix import Design, require_columns
from gpustat.mixed._design.records import Records
from gpustat.mixed._relations.animals import known_parents


def drop_incomplete_records(
    records: Records,
    formulas: list[Formula],
    relations: Mapping[str, Any],
    weights: Any,
    residual_by: str | None,
    residual: AR1 | None,
) -> None:
    """A trait becomes missing where a column of its formula is. An unknown parent is no gap."""
    related = [spec for formula in formulas for spec in formula.random if spec.relation]
    shared = [
        records.column(value, "weights") for value in (weights, residual_by) if value is not None
    ]
    for trait, formula in enumerate(formulas):
        names = _needed_columns(records, formula, related, relations)
        names += [*residual.columns, *residual.by] if residual else []
        require_columns(records.frame, names)
        for column in *shared, *(records.frame[name] for name in names):
            records.observed[records.is_missing(column), trait] = False
        if not records.observed[:, trait].any():
            raise InputError(f"no record of {records.traits[trait]} has all of {names}")
    records.y *= records.observed
    records.drops_incomplete = True
    records.keep(records.observed.any(axis=1))


def _needed_columns(
    records: Records, formula: Formula, related: list[RandomSpec], relations: Mapping[str, Any]
) -> list[str]:
    texts = formula.fixed, *formula.offsets, *(spec.effects for spec in formula.random)
    names = {name for text in texts for name in Design(text, records.missing).variables}
    for spec in formula.random:
        if spec.relation:
            names.update(spec.columns[:1], spec.within)
            continue
        for column in spec.columns:
            if known_parents(records.frame, column, related, relations) is None:
                names.add(column)
    return sorted(names)
