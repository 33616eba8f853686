"""Profile HMMs in HMMER3's text format."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._errors import InputError
from gpustat.io._files.limits import MODELS
from gpustat.io._files.lines import File, describe, naming, read_lines, stem

if TYPE_CHECKING:
    from gpustat.align import ProfileHMM

_TRANSITIONS = 7
_CUTOFFS = {"GA": "gathering", "TC": "trusted", "NC": "noise"}
_STATISTICS = "MSV", "VITERBI", "FORWARD"

_Row = tuple[int, list[str]]  # The number of a line, and the numerals on it.


def read_hmm(path: File, name: str | None = None) -> "ProfileHMM":
    """The one model of a HMMER3 file, compressed or not, or the model with this name."""
    models = (model for model in read_hmms(path) if name in (None, model.name))
    if (model := next(models, None)) is None:
        raise InputError(f"{describe(path)} holds no model" + (f" named {name}" if name else ""))
    if name is None and next(models, None) is not None:
        raise InputError(f"{describe(path)} holds several models; name one, or use read_hmms")
    return model


def read_hmms(path: File) -> Iterator["ProfileHMM"]:
    """Each model of a HMMER3 file in turn."""
    reader = _Reader(path)
    while words := reader.words(may_end=True):
        if not words[0].startswith("HMMER3/"):
            raise reader.error("expected 'HMMER3/'; hmmconvert makes that of older or binary files")
        yield reader.model()


def _numerals(words: list[str]) -> list[str]:
    return ["inf" if word == "*" else word for word in words] if "*" in words else words


class _Reader:
    def __init__(self, path: File) -> None:
        self.path, self.line = path, 0
        self.rows = ((number, line.split()) for number, line in read_lines(path, MODELS) if line)

    def error(self, message: str) -> InputError:
        return InputError(f"{describe(self.path)}, line {self.line}: {message}")

    def words(self, may_end: bool = False) -> list[str]:
        self.line, words = next(self.rows, (self.line, []))
        if not (words or may_end):
            raise self.error("the model does not end with '//'; is the file cut short?")
        return words

    def row(self, words: list[str], count: int) -> _Row:
        if len(words) != count:
            raise self.error(f"expected {count} numbers, not {' '.join(words)[:40]!r}")
        return self.line, words

    def probabilities(self, rows: list[_Row]) -> Floats:
        """The file holds their negative logarithms, and "*" for that of 0."""
        try:
            return np.exp(-np.abs(np.array([_numerals(words) for _, words in rows], float)))
        except ValueError:
            if len(rows) > 1:  # One of them names its line.
                return np.vstack([self.probabilities([row]) for row in rows])
        self.line, words = rows[0]
        raise self.error(f"expected {len(words)} numbers, not {' '.join(words)[:40]!r}")

    def pair(self, words: list[str]) -> tuple[float, float]:
        """Pfam ends its cutoffs with ";", and a model of DNA has one number for both."""
        with suppress(ValueError):
            numbers = [float(word.rstrip(";")) for word in words]
            if len(numbers) in (1, 2) and np.isfinite(numbers).all():
                return numbers[0], numbers[-1]
        raise self.error(f"expected two numbers, not {' '.join(words)[:40]!r}")

    def model(self) -> "ProfileHMM":
        from gpustat.align import HMMStatistics, ProfileHMM

        tags, cutoffs, distributions, composition = {}, {}, {}, None
        while (words := self.words())[0] != "HMM":
            tags[words[0]] = " ".join(words[1:])
            if words[0] in _CUTOFFS:
                cutoffs[_CUTOFFS[words[0]]] = self.pair(words[1:])
            elif words[:2] == ["STATS", "LOCAL"]:
                distributions["".join(words[2:3])] = self.pair(words[3:])
        letters, size = "".join(words[1:]), len(words) - 1
        self.words()  # The names of the transitions.
        if (words := self.words())[0] == "COMPO":
            composition = self.probabilities([self.row(words[1:], size)])[0]
            self.words()  # HMMER scores insertions by the background, whatever the file says.
        emissions: list[_Row] = []
        transitions = [self.row(self.words(), _TRANSITIONS)]
        while (words := self.words()) != ["//"]:
            if words[0] != str(len(emissions) + 1):
                raise self.error(f"expected node {len(emissions) + 1}, not {words[0][:20]!r}")
            emissions.append(self.row(words[1 : 1 + size], size))
            self.row(self.words(), size)
            transitions.append(self.row(self.words(), _TRANSITIONS))
        if tags.get("LENG") != str(len(emissions)):
            raise self.error(f"there are {len(emissions)} nodes, but LENG is {tags.get('LENG')}")
        tables = self.probabilities(emissions), self.probabilities(transitions)
        with naming(self.path):
            pairs = [distributions[kind] for kind in _STATISTICS if kind in distributions]
            return ProfileHMM(
                letters,
                *tables,
                name=tags.get("NAME") or stem(self.path),
                accession=tags.get("ACC"),
                statistics=HMMStatistics(*pairs) if len(pairs) == len(_STATISTICS) else None,
                cutoffs=cutoffs,
                composition=composition,
            )
