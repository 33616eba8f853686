"""Profile HMMs in HMMER3's text format."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.endings import require_ending
from gpustat.io._files.limits import MODELS
from gpustat.io._files.lines import Lines, describe, naming, read_lines, stem
from gpustat.io._files.write import write_text

if TYPE_CHECKING:
    from gpustat.align import ProfileHMM

_MOVES = "m->m", "m->i", "m->d", "i->m", "i->i", "d->m", "d->d"
_CUTOFFS = {"GA": "gathering", "TC": "trusted", "NC": "noise"}
_STATISTICS = "MSV", "VITERBI", "FORWARD"
_UNSAFE = re.compile(r"\s|^#")

_Row = tuple[int, str]  # The number of a line, and its text.


def read_hmm(path: FilePath, name: str | None = None) -> "ProfileHMM":
    """Read one profile HMM from a file in HMMER3's text format.

    Parameters
    ----------
    path : path
        The file, which may be compressed, or "-" for standard input.
    name : str, optional
        The model to take from a file of several.

    Returns
    -------
    ProfileHMM
        The model, with the statistics and cutoffs that the file gives.

    Examples
    --------
    >>> from gpustat import align, io
    >>> io.write_hmm(align.ProfileHMM.from_msa(["GATTACA", "GATCACA"], "site"), "site.hmm")
    >>> io.read_hmm("site.hmm")
    ProfileHMM(site, 7 nodes, letters ACGT)
    """
    models = (model for model in read_hmms(path) if name in (None, model.name))
    if (model := next(models, None)) is None:
        raise InputError(f"{describe(path)} holds no model" + (f" named {name}" if name else ""))
    if name is None and next(models, None) is not None:
        raise InputError(f"{describe(path)} holds several models; name one, or use read_hmms")
    return model


def read_hmms(path: FilePath) -> Iterator["ProfileHMM"]:
    """Read each profile HMM of a file in HMMER3's text format, such as Pfam's, in turn.

    Parameters
    ----------
    path : path
        The file, which may be compressed, or "-" for standard input.

    Yields
    ------
    ProfileHMM
        Each model, with the statistics and cutoffs that the file gives.

    Examples
    --------
    >>> from gpustat import align, io
    >>> models = [align.ProfileHMM.from_msa([text], text) for text in ("GATTACA", "TATAAT")]
    >>> io.write_hmm(models, "sites.hmm.gz")
    >>> [model.name for model in io.read_hmms("sites.hmm.gz")]
    ['GATTACA', 'TATAAT']
    """
    return models_in(path, read_lines(path, MODELS))


def write_hmm(models: "ProfileHMM | Iterable[ProfileHMM]", path: FilePath) -> None:
    """Save profile HMMs in HMMER3's text format, which HMMER's own programs read.

    A model that has no statistics is calibrated first. The format has no room for spaces in a name,
    so they become underscores, and it holds a pair of cutoffs only for proteins.

    Parameters
    ----------
    models : ProfileHMM, or an iterable of them
        What to save.
    path : path
        The file to write, whole or not at all. An ending such as .gz compresses it.

    Examples
    --------
    >>> from gpustat import align, io
    >>> io.write_hmm(align.ProfileHMM.from_msa(["GATTACA", "GATCACA"], "site"), "site.hmm")
    >>> io.read_hmm("site.hmm").consensus[:3]
    'GAT'
    """
    from gpustat.align._hmm.model import as_models

    require_ending(Path(path), [".hmm"])
    write_text("".join(map(_formatted, as_models(models))), Path(path))


def as_word(name: str) -> str:
    """A name must stay one column, and not turn its line into a comment."""
    return _UNSAFE.sub("_", name) or "-"


def _formatted(model: "ProfileHMM") -> str:
    from gpustat.align._hmm.alphabets import background

    def lines(probabilities: Floats) -> list[str]:
        form = " %8.5f" * probabilities.shape[1]
        with np.errstate(divide="ignore"):
            rows = abs(np.log(probabilities)).tolist()
        return [(form % tuple(row)).replace("inf", "  *") for row in rows]

    tags = {
        "NAME": as_word(model.name),
        "ACC": model.accession and as_word(model.accession),
        "LENG": len(model),
        "ALPH": "amino" if model._is_protein else model._alphabet.upper(),
        "CONS": "yes",
        "NSEQ": model.sequences,
        "EFFN": model.effective_sequences and f"{model.effective_sequences:f}",
    }
    for tag, kind in _CUTOFFS.items():
        bits = model.cutoffs.get(kind, ())[: 2 if model._is_protein else 1]
        tags[tag] = " ".join(map("{:.2f}".format, bits))
    text = ["HMMER3/f [gpustat]", *(f"{tag:5} {value}" for tag, value in tags.items() if value)]
    for kind, (location, slope) in zip(_STATISTICS, astuple(model._calibrated()), strict=True):
        text.append(f"STATS LOCAL {kind:8} {location:8.4f} {slope:8.5f}")
    composition, insertion = lines(np.array([model._composition(), background(model.letters)]))
    text += ["HMM    " + "".join(f"{letter:>9}" for letter in model.letters)]
    text += [" " * 7 + "".join(f"{move:>9}" for move in _MOVES), f"  COMPO {composition}"]
    rests = [f"{'':8}{insertion}\n{'':8}{moves}" for moves in lines(model.transitions)]
    is_strong = model.emissions.max(axis=1) >= (0.5 if model._is_protein else 0.9)
    consensus = np.where(is_strong, list(model.consensus), list(model.consensus.lower()))
    text.append(rests[0])
    for k, match in enumerate(lines(model.emissions)):
        text += [f"{k + 1:7} {match}      - {consensus[k]} - - -", rests[k + 1]]
    return "\n".join([*text, "//\n"])


def models_in(path: FilePath, lines: Lines) -> Iterator["ProfileHMM"]:
    reader = _Reader(path, lines)
    while words := reader.words(may_end=True):
        if not words[0].startswith("HMMER3/"):
            raise reader.error("expected 'HMMER3/'; hmmconvert makes that of older or binary files")
        yield reader.model()


class _Reader:
    def __init__(self, path: FilePath, lines: Lines) -> None:
        self.path, self.line = path, 0
        self.rows = filter(itemgetter(1), lines)

    def error(self, message: str) -> InputError:
        return InputError(f"{describe(self.path)}, line {self.line}: {message}")

    def row(self, may_end: bool = False) -> _Row:
        self.line, text = row = next(self.rows, (self.line, ""))
        if not (text or may_end):
            raise self.error("the model does not end with '//'; is the file cut short?")
        return row

    def words(self, may_end: bool = False) -> list[str]:
        return self.row(may_end)[1].split()

    def probabilities(self, rows: list[_Row], count: int, is_labelled: bool = False) -> Floats:
        """The file holds their negative logarithms, and "*" for that of 0."""
        texts = [text.replace("*", "inf") for _, text in rows]
        with suppress(ValueError):
            columns = range(1, count + 1) if is_labelled else None
            logs = np.loadtxt(texts, comments=None, usecols=columns, ndmin=2)
            if logs.shape[1] == count:
                return np.exp(-abs(logs))
        if len(rows) > 1:  # One of them names its line.
            return np.vstack([self.probabilities([row], count, is_labelled) for row in rows])
        self.line, text = rows[0]
        raise self.error(f"expected {count} numbers, not {' '.join(text.split())[:40]!r}")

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
        if (row := self.row())[1].startswith("COMPO"):
            composition = self.probabilities([row], size, True)[0]
            self.row()  # HMMER scores insertions by the background, whatever the file says.
        body = [self.row()]
        for row in self.rows:
            if row[1] == "//" or row[1].startswith("HMMER"):
                break
            body.append(row)
        for node, (line, text) in enumerate(body[1::3], 1):
            if text.split(None, 1)[0] != str(node):
                self.line = line
                raise self.error(f"expected node {node}, not {text.split()[0][:20]!r}")
        self.line, nodes = row[0], len(body) // 3
        if row[1] != "//":
            raise self.error("the model does not end with '//'; is the file cut short?")
        if tags.get("LENG") != str(nodes) or len(body) != 3 * nodes + 1 or not nodes:
            raise self.error(f"there are {nodes} nodes, but LENG is {tags.get('LENG')}")
        tables = (
            self.probabilities(body[1::3], size, True),
            self.probabilities(body[::3], len(_MOVES)),
        )
        with naming(self.path):
            pairs = [distributions[kind] for kind in _STATISTICS if kind in distributions]
            model = ProfileHMM(
                letters,
                *tables,
                name=tags.get("NAME") or stem(self.path),
                accession=tags.get("ACC"),
                statistics=HMMStatistics(*pairs) if len(pairs) == len(_STATISTICS) else None,
                cutoffs=cutoffs,
                composition=composition,
            )
        with suppress(KeyError, ValueError):  # These only describe the model.
            model.sequences, model.effective_sequences = int(tags["NSEQ"]), float(tags["EFFN"])
        return model
