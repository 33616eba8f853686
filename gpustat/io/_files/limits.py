"""How much text each reader takes."""

from typing import NamedTuple

from gpustat._backend.device import CPU
from gpustat._errors import InputError

SMALL = 2**26  # Characters. A file may unpack to this many, however few bytes they take.
LINE_COST = 32  # A line counts as this many further characters, for the time that it takes.


class Limits(NamedTuple):
    """Limits on a file's text, in characters after decompression."""

    line: int
    total: float = float("inf")
    expansion: float = 500  # Characters for each byte of the file. Real data stay far below it.
    bytes_per_character: float = 0  # The minimum memory that the reader needs.

    def check_size(self, name: str, size: int) -> None:
        if size > self.total:
            raise InputError(
                f"{name} is larger than the {self.total / 1e6:,.0f} MB that such a file may have; "
                "is it the right one?"
            )
        CPU.require(self.bytes_per_character * size, f"reading {name}", "split the file")

    def check_expansion(self, name: str, packed: float, unpacked: int, lines: int = 0) -> None:
        if unpacked + LINE_COST * lines > SMALL and unpacked > self.expansion * packed:
            raise InputError(
                f"{name} unpacks to more than {self.expansion:,.0f} times its size, so it is "
                "unlikely to hold data; if it does, unpack it first"
            )


TABLE = Limits(line=2**25)
WORKBOOK = Limits(line=2**25, total=2**32)
SCORES = Limits(line=2**16, total=2**26, bytes_per_character=10)
MODELS = Limits(line=2**16)
SEQUENCES = Limits(line=2**30, bytes_per_character=2)
STREAM = Limits(line=2**30)
MARKERS = Limits(line=2**25, bytes_per_character=10)
VCF = Limits(line=2**26, expansion=20_000)  # Rare variants make lines of little but 0|0.
