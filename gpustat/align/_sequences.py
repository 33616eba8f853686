"""Sequences packed into one array of letter codes."""

import string
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from gpustat._errors import InputError

T = TypeVar("T")

LETTERS = string.ascii_uppercase + "*"  # A letter's code is its place here, whatever the scoring.
CODES = 32  # A table's row then fits the CPU's byte shuffles.
PAD = CODES - 1
MOST_LETTERS = 2**31 - 2**16  # In one sequence.

_STRAY = 255
_CODE_OF_BYTE = bytes(
    LETTERS.find(bytes([byte]).upper().decode("latin-1")) % 256 for byte in range(256)
)


class Sequences:
    """Texts of the letters A to Z and "*", in either case, packed once for any number of calls.

    Attributes:
        names: The given names, or None.
        lengths: The number of letters in each.
    """

    def __init__(self, texts: Iterable[str] | str, names: Iterable[str] | None = None) -> None:
        if isinstance(texts, Mapping):
            names, texts = list(texts) if names is None else names, texts.values()
        if not isinstance(texts, Iterable) or hasattr(texts, "columns"):
            raise InputError(f"sequences must be a list of texts, not {type(texts).__name__}")
        texts = [texts] if isinstance(texts, str) else list(texts)
        self.names = None if names is None else tuple(map(str, names))
        if self.names is not None and len(self.names) != len(texts):
            raise InputError(f"there are {len(texts)} sequences, but {len(self.names)} names")
        try:
            joined = "".join(texts)
        except TypeError:
            index = next(i for i, text in enumerate(texts) if not isinstance(text, str))
            kind = type(texts[index]).__name__
            raise InputError(f"{self._describe(index)} must be text, not {kind}") from None
        self.lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        self.lengths.flags.writeable = False
        if self.lengths.max(initial=0) > MOST_LETTERS:
            which = self._describe(int(self.lengths.argmax()))
            raise InputError(f"{which} is longer than the limit of {MOST_LETTERS:,} letters")
        self._starts = np.append(0, np.cumsum(self.lengths))
        codes = joined.encode("ascii", "replace").translate(_CODE_OF_BYTE)
        if (stray := codes.find(_STRAY)) >= 0:
            raise InputError(
                f"{self._locate(stray)} is {joined[stray]!r}; remove it, since a sequence may "
                "hold only letters and '*'"
            )
        self._codes = np.frombuffer(codes, np.uint8)
        self._used = np.array([code in codes for code in range(CODES)])
        self._forms: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> str:
        """One sequence, in capitals."""
        index = range(len(self))[index]
        codes = self._codes[self._starts[index] : self._starts[index + 1]]
        return np.frombuffer(LETTERS.encode(), np.uint8)[codes].tobytes().decode()

    def __repr__(self) -> str:
        return f"Sequences({len(self):,} sequences, {len(self._codes):,} letters)"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_forms": {}}  # The forms suit this machine's devices only.

    def _form(self, key: Hashable, build: Callable[[], T]) -> T:
        """A device's own arrangement of these sequences, built once."""
        if key not in self._forms:
            self._forms[key] = build()
        return self._forms[key]

    def _describe(self, index: int) -> str:
        return f"sequence {index}" + (f" ({self.names[index]})" if self.names else "")

    def _locate(self, offset: int) -> str:
        index = int(np.searchsorted(self._starts, offset, "right")) - 1
        return f"position {offset - self._starts[index]} of {self._describe(index)}"

    def _longest_first(self) -> Any:
        """The numbers of the sequences that are not empty, in order of falling length."""
        return self._form(
            "order",
            lambda: np.argsort(-self.lengths, kind="stable")[: np.count_nonzero(self.lengths)],
        )
