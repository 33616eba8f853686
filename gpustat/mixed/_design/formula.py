"""Takes lme4's random terms out of a formula, and leaves the rest to formulaic."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from gpustat._errors import InputError
from gpustat.mixed._design.factors import read_formula, read_trait

_COLUMN = r"(?:`[^`]+`|[\w.]+)"
_RELATED = rf"(\w+)\(\s*({_COLUMN}(?:\s*,\s*{_COLUMN})*)\s*\)"
_STRUCTURES = "diag", "fa", "us", "rr", "ar1", "cs"  # The last are glmmTMB's, and get a hint.
_CLOSING = {"(": ")", "[": "]", "{": "}"}
MAX_DEPTH, MAX_CROSSED = 20, 8  # Of brackets, and of factors: crossing n makes 2^n terms.


@dataclass(frozen=True)
class RandomSpec:
    """`(effects | columns)`, or `(effects | relation(columns))`.

    Without a relation, the columns' combinations are the levels. With one, each column holds ids
    and has effects of its own. In the columns that are `parents`, an animal may be unknown.

    Attributes:
        within: In `relation(id):env`, the columns whose combinations have independent effects.
        factors: 0 for a diagonal covariance, more for a factor-analytic one, and else None.
    """

    name: str
    effects: str
    columns: tuple[str, ...]
    relation: str | None = None
    parents: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    factors: int | None = None


@dataclass(frozen=True)
class Formula:
    traits: tuple[str, ...]
    fixed: str
    random: tuple[RandomSpec, ...]
    offsets: tuple[str, ...] = ()  # Each as a formula of one column.


def parse_all(formulas: str | Sequence[str]) -> list[Formula]:
    """One formula, or one for each trait or group of traits."""
    texts = [formulas] if isinstance(formulas, str) else formulas
    if not (isinstance(texts, Sequence) and texts and all(isinstance(text, str) for text in texts)):
        raise InputError(f"formula must be a text or a list of texts, not {formulas!r}")
    parsed = list(map(_parse, texts))
    traits = [trait for formula in parsed for trait in formula.traits]
    if len(set(traits)) < len(traits) or not all(traits):
        raise InputError(f"each trait must stand once to the left of a ~, but they are {traits}")
    return parsed


def columns_of(formulas: str | Sequence[str]) -> tuple[set[str], set[str]]:
    """The columns that are read only as ids or categories, and the other columns that are read."""
    labels, others = set[str](), set[str]()
    for formula in parse_all(formulas):
        labels.update(*(spec.columns + spec.within for spec in formula.random))
        for trait in formula.traits:
            others.update(
                *(read_trait(t).variables for t in successes_and_failures(trait) or [trait])
            )
        for part in (formula.fixed, *formula.offsets, *(spec.effects for spec in formula.random)):
            for factor in read_formula(part)[1].values():
                is_label = factor.is_categorical and factor.level_column
                (labels if is_label else others).update(factor.variables)
    return labels - others, others


def successes_and_failures(trait: str) -> list[str]:
    """The two parts of `cbind(successes, failures)`, and none for any other trait."""
    if (arguments := _arguments_of("cbind", trait)) is None:
        return []
    if len(parts := _split(arguments, ",")) != 2 or not all(parts):
        raise InputError(
            f"{trait} must read like cbind(successes, failures); write several traits as a + b"
        )
    return parts


def _arguments_of(function: str, text: str) -> str | None:
    """What is in the brackets, if the whole text is one call of the function."""
    call = re.fullmatch(rf"{function}\s*(\(.*\))", text, re.DOTALL)
    return call[1][1:-1] if call and _is_bracketed(call[1]) else None


def _parse(text: str) -> Formula:
    sides = _split(text, "~")
    if len(sides) != 2 or not all(sides):
        raise InputError(f"the formula must read like 'y ~ x + (1 | group)', not {text!r}")
    fixed, random, offsets, uses = [], [], [], Counter[str]()
    for term in _split(sides[1], "+"):
        # What follows a minus sign belongs to the fixed part, as in "(1 | g) - 1".
        head, *removed = _split(term, "-")
        head, factors = _without_structure(head)
        offset = _arguments_of("offset", head)
        if not (offset or _is_random(head)):
            fixed.append(term)
            continue
        fixed += [f"- {other}" for other in removed]
        if offset:
            offsets.append(f"0 + I({offset})")
            continue
        for spec in _expand(head[1:-1]):
            repeat = f".{uses[spec.name]}" if uses[spec.name] else ""
            random.append(replace(spec, name=spec.name + repeat, factors=factors))
            uses[spec.name] += 1
    if any("|" in _without_python(part) for part in (sides[0], *fixed)):
        raise InputError(
            f"in {text!r}, write each random term in brackets after a +: + (1 | group)"
        )
    for term in fixed:
        _limit_crossing(term)
        if re.search(r"(?<![\w.])offset\s*\(", term):
            raise InputError(f"in {text!r}, write the offset as a term of its own: + offset(x)")
    if {"residual", "fixed"} & set(uses):
        raise InputError(
            "a random term cannot be called 'residual' or 'fixed'; put that name in backticks"
        )
    joined = "".join(f" {term}" if term.startswith("-") else f" + {term}" for term in fixed)
    return Formula(tuple(_split(sides[0], "+")), "1" + joined, tuple(random), tuple(offsets))


def _limit_crossing(text: str) -> None:
    plain = _without_python(text)
    powers = re.findall(r"(?:\*\*|\^)[\s(]*(\d+)", plain)
    if max(plain.count("*") + 1, math.prod(map(float, powers))) > MAX_CROSSED:
        raise InputError(
            f"{text!r} crosses more than {MAX_CROSSED} factors; write out the interactions "
            "that you need, and the power of a number as I(x**9)"
        )


def _without_python(text: str) -> str:
    """The text less quoted names and arguments of calls, where operators mean other things."""
    return re.sub(r"`[^`]*`|'[^']*'|\"[^\"]*\"|[\w.]\(.*\)|\{.*\}", "", text)


def _outside_brackets(text: str) -> Iterator[int]:
    """The positions that are in no bracket or quotation."""
    awaited: list[str] = []
    for token in re.finditer(r"`[^`]*`|'[^']*'|\"[^\"]*\"|.", text, re.DOTALL):
        if token[0] in _CLOSING:
            awaited.append(_CLOSING[token[0]])
        elif token[0] in _CLOSING.values() and not (awaited and awaited.pop() == token[0]):
            raise InputError(f"the brackets in {text!r} do not match")
        if len(awaited) > MAX_DEPTH:
            raise InputError(f"the brackets in {text!r} are more than {MAX_DEPTH} deep")
        if not awaited:
            yield token.start()
    if awaited:
        raise InputError(f"the brackets in {text!r} do not match")


def _split(text: str, separator: str) -> list[str]:
    cuts = [-1, *(i for i in _outside_brackets(text) if text[i] == separator), len(text)]
    return [text[start + 1 : stop].strip() for start, stop in pairwise(cuts)]


def _is_bracketed(text: str) -> bool:
    return text.startswith("(") and list(_outside_brackets(text)) == [len(text) - 1]


def _is_random(term: str) -> bool:
    return _is_bracketed(term) and len(_split(term[1:-1], "|")) > 1


def _without_structure(term: str) -> tuple[str, int | None]:
    """The plain form of `diag(x | g)` or `fa(x | g, 2)`, and its number of factors."""
    call = re.fullmatch(r"(\w+)\s*(\(.*\))", term, re.DOTALL)
    if not (call and call[1] in _STRUCTURES and _is_random(call[2])):
        return term, None
    inner, *options = _split(call[2][1:-1], ",")
    count = re.fullmatch(r"(?:(?:factors|[dk])\s*=\s*)?([1-9]\d?)", ",".join(options) or "1")
    if call[1] == "fa" and count:
        return f"({inner})", int(count[1])
    if call[1] in ("diag", "us") and not options:
        return f"({inner})", 0 if call[1] == "diag" else None
    raise InputError(
        f"{term} must read like diag(0 + env | line), or fa(0 + env | line, 2) for two factors; "
        "for correlated residuals, pass residual=mixed.AR1(...)"
    )


def _expand(term: str) -> Iterator[RandomSpec]:
    """The terms that one bracket stands for: `a/b` nests, and `||` separates the effects."""
    effects, *between, group = _split(term, "|")
    if not effects or between not in ([], [""]):
        raise InputError(f"({term}) must read like (1 | group) or (1 + x | group)")
    _limit_crossing(effects)
    if "legendre(" in effects:  # Its first polynomial is the constant.
        effects += " + 0"
    for part in _separate(effects) if between else [effects]:
        nested = _split(group, "/")
        for depth in range(1, len(nested) + 1):
            if not (spec := _grouped(part, ":".join(nested[:depth]))):
                raise InputError(
                    f"in ({term}), the group must be a column, a:b, a/b, RELATION(column) or "
                    "RELATION(column):environment"
                )
            yield spec


def _grouped(effects: str, group: str) -> RandomSpec | None:
    parts = _split(group, ":")
    plain = ":".join(part for part in parts if re.fullmatch(_COLUMN, part))
    if not (others := [part for part in parts if not re.fullmatch(_COLUMN, part)]):
        return RandomSpec(group, effects, _columns(group))
    related = re.fullmatch(_RELATED, others[0])
    if not related or others[1:] or (plain and len(_columns(related[2])) > 1):
        return None
    name = f"{related[1]}({', '.join(_split(related[2], ','))})"
    name = ":".join(name if part == others[0] else part for part in parts)
    return RandomSpec(name, effects, _columns(related[2]), related[1], within=_columns(plain))


def _separate(effects: str) -> list[str]:
    """A formula for each term, main effects before interactions, as lme4 expands `||`."""
    terms, factors = read_formula(effects)
    sources = [
        ":".join(factors[f.expr].source if f.expr in factors else f.expr for f in term.factors)
        for term in terms
    ]
    return [source if source == "1" else f"0 + {source}" for source in sources] or [effects]


def _columns(text: str) -> tuple[str, ...]:
    return tuple(column.strip("`") for column in re.findall(_COLUMN, text))
