"""PLINK 1 binary genotypes. They are recoded without being unpacked."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpustat._backend.device import CPU
from gpustat._errors import InputError, warn
from gpustat.io._files.limits import MARKERS
from gpustat.io._files.lines import naming, read_text
from gpustat.io._genetics.packed import Read, marker_map
from gpustat.mixed._kernels import packing
from gpustat.mixed._kernels.packing import LOW_BITS, Words

_SUFFIXES = ".bed", ".bim", ".fam"
_MAGIC, _BY_MARKER, _BY_ANIMAL = b"\x6c\x1b", b"\x01", b"\x00"


def bed_of(path: Path) -> Path | None:
    """The .bed file that the path means, if any."""
    if path.suffix.lower() in _SUFFIXES:
        return _with_suffix(path, ".bed")
    bed = Path(f"{path}.bed")
    return bed if bed.is_file() and not path.is_file() else None


def read(bed: Path) -> Read:
    """Calls count the .bim file's first allele."""
    fam, bim = _with_suffix(bed, ".fam"), _with_suffix(bed, ".bim")
    try:
        with bed.open("rb") as file:
            magic, order = file.read(2), file.read(1)
            if magic != _MAGIC or order not in (_BY_MARKER, _BY_ANIMAL):
                raise InputError(f"{bed} does not start as a PLINK 1 .bed file does")
            animals, markers = _rows(fam, may_have_more=True), _rows(bim)
            rows, calls = (len(markers), len(animals))[:: 1 if order == _BY_MARKER else -1]
            if (size := bed.stat().st_size) != (wanted := 3 + rows * -(-calls // 4)):
                raise InputError(
                    f"{bed} has {size:,} bytes, but the {len(animals):,} animals of {fam.name} and "
                    f"the {len(markers):,} markers of {bim.name} need {wanted:,}; it is cut short, "
                    "or the three files do not belong together"
                )
            CPU.require(8 * rows * packing.words_for(calls), f"the genotypes of {bed}", "thin them")
            words = np.zeros((rows, packing.words_for(calls)), np.uint64)
            for piece in packing.pieces(*words.shape):
                packed = words[piece].view(np.uint8)[:, : -(-calls // 4)]
                packed[:] = np.fromfile(file, np.uint8, packed.size).reshape(packed.shape)
                _recode(words[piece], calls, fam if order == _BY_MARKER else bim)
    except OSError as error:
        raise InputError(f"cannot read {bed}: {error.strerror}") from None
    _warn_of_padding(words, calls, fam if order == _BY_MARKER else bim)
    words = words if order == _BY_MARKER else packing.transposed(words, calls)
    with naming(bim):
        marker_table = marker_map(markers[1], markers[0], markers[3], markers[4], markers[5])
    return Read(words, animals[1].tolist(), marker_table, animals[0].tolist())


def _with_suffix(path: Path, suffix: str) -> Path:
    return path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)


def _rows(path: Path, may_have_more: bool = False) -> pd.DataFrame:
    """The first six fields. GEMMA adds further phenotypes to a .fam file, as many on each line."""
    fields, width = list[pa.Array](), 0 if may_have_more else 6
    for first, text in read_text(path, MARKERS):
        lines = pc.utf8_trim_whitespace(text.replace('"', "").split("\n"))
        numbers = np.flatnonzero(pc.utf8_length(lines))
        cells = pc.utf8_split_whitespace(lines.take(numbers))
        if not len(counts := pc.list_value_length(cells).to_numpy()):
            continue
        width = width or max(counts[0], 6)
        if (is_odd := counts != width).any():
            line, count = first + numbers[is_odd][0], counts[is_odd][0]
            raise InputError(f"{path}: line {line} has {count} field(s), not {width}")
        fields.append(cells)
    if not fields:
        raise InputError(f"{path} is empty")
    rows = pa.chunked_array(fields)
    return pd.DataFrame({k: pc.list_element(rows, k).to_pandas() for k in range(6)})


def _recode(words: Words, calls: int, listing: Path) -> None:
    """PLINK has 00 for two copies, 10 for one, 11 for none, and 01 for a missing call."""
    present = packing.pack(np.zeros((1, calls), np.uint8))
    spare = words & ~present
    # Writers pad the last byte with one code, so padding that varies holds real calls.
    if (spare != spare[0]).any():
        raise InputError(f"the .bed file has calls beyond the {calls:,} lines of {listing}")
    low, high = words & LOW_BITS, words >> np.uint64(1) & LOW_BITS
    words[:] = (low << np.uint64(1) | low ^ high ^ LOW_BITS) & present


def _warn_of_padding(words: Words, calls: int, listing: Path) -> None:
    """A few lines too many leave the size right, and make the padding read as two copies.

    The reference line of a panel looks just the same, so the file cannot be refused.
    """
    last = words[:, (calls - 1) // packing.PER_WORD] >> np.uint64(
        2 * ((calls - 1) % packing.PER_WORD)
    )
    if len(words) >= 100 and calls % 4 != 1 and (last == packing.CODES[2]).all():
        warn(
            f"the last line of {listing} has two copies of every first allele, as the padding of a "
            ".bed file does; check that it has no more lines than the .bed file has calls"
        )
