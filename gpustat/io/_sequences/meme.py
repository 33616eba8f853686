"""Motifs in the MEME Suite's minimal text format."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gpustat._core.types import FilePath
from gpustat._errors import InputError
from gpustat.io._files.endings import require_ending
from gpustat.io._files.write import write_text

if TYPE_CHECKING:
    from gpustat.align import Motif


def write_meme(motifs: "Motif | Iterable[Motif]", path: FilePath) -> None:
    """Save motifs in MEME's minimal format, which FIMO, Tomtom and Biopython read.

    A motif is named by its number and its consensus. Its matrix holds the frequencies in its
    sites, and its `E=` is its p-value, or 1 if it was not tested. The background is the first
    motif's.

    Parameters
    ----------
    motifs : Motif, or an iterable of them
        What `align.motif` returned. They must have the same letters.
    path : path
        The file to write, whole or not at all. The usual ending is .meme.

    Examples
    --------
    >>> from pathlib import Path
    >>> from gpustat import align, io
    >>> io.write_meme(align.motif(["MKWHCMYFAL", "WHCMYFDEKR"], 6, rng=1), "found.meme")
    >>> Path("found.meme").read_text().splitlines()[7]
    'MOTIF 1 WHCMYF'
    """
    from gpustat.align import Motif

    listed = list(motifs) if isinstance(motifs, Iterable) else [motifs]
    if not listed or not all(isinstance(motif, Motif) for motif in listed):
        raise InputError("motifs must be one or more results of align.motif")
    first = listed[0]
    if any(motif.letters != first.letters for motif in listed):
        raise InputError("the motifs have different letters; save them in separate files")
    require_ending(Path(path), [".meme"])
    blocks = ["MEME version 4", f"ALPHABET= {first.letters}"]
    if len(first.letters) == 4:
        blocks.append("strands: + -" if first.both_strands else "strands: +")
    shares = map("{} {:.6f}".format, first.letters, first.background)
    blocks.append("Background letter frequencies\n" + " ".join(shares))
    for number, motif in enumerate(listed, 1):
        sites, evalue = len(motif.sites), 1 if math.isnan(motif.pvalue) else motif.pvalue
        shape = f"alength= {len(motif.letters)} w= {motif.width} nsites= {sites} E= {evalue:.3g}"
        heading = [f"MOTIF {number} {motif.consensus}", f"letter-probability matrix: {shape}"]
        rows = ["".join(map(" {:.6f}".format, row)) for row in motif.counts / sites]
        blocks.append("\n".join(heading + rows))
    write_text("\n\n".join(blocks) + "\n", Path(path))
