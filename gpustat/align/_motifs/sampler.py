"""The Gibbs site sampler, for the real sequences and their shuffles in one batch."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats, Integers
from gpustat._backend.batch import OnDevice
from gpustat._backend.cuda import blocks_for
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.checks import choice, whole_number
from gpustat._core.streams import seed_and_key
from gpustat._core.types import DeviceChoice, Seed
from gpustat._errors import InputError
from gpustat.align._kernels.motifs import KERNELS
from gpustat.align._kernels.motifs.tables import (
    IMPOSSIBLE,
    MAX_GAIN,
    MAX_SHIFT,
    MAX_WIDTH,
    NO_SITE,
    UNITS,
    Settings,
    Tables,
)
from gpustat.align._motifs.result import Motif
from gpustat.align._motifs.windows import UNKNOWN, Windows
from gpustat.align._sequences.databases import ANY_LETTERS
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.packed import Sequences
from gpustat.align._sequences.rows import ALPHABETS, alphabet_of

MIN_SITES = 2
MAX_LETTERS, MAX_SEQUENCE_LETTERS = 10**8, 10**6
PSEUDOCOUNTS = {4: 4, 20: 9}  # In a column, by the size of the alphabet.
# A chain that has found nothing yet would drop nearly all its sites. So for this share of its
# sweeps the odds that a sequence has a site are fixed, and only then are they estimated.
OPENING, OPENING_ODDS = 0.8, 4
_LOOKUP_COST = 0.05  # Nanoseconds for one chain.


def motif(
    sequences: Sequences | Mapping[str, str] | Iterable[str],
    width: int = 12,
    *,
    both_strands: bool | None = None,
    sites: Literal["zero or one", "one"] = "zero or one",
    n_resamples: int = 99,
    chains: int = 32,
    sweeps: int = 20,
    alphabet: Literal["dna", "rna", "protein"] | None = None,
    rng: Seed = None,
    device: DeviceChoice = None,
) -> Motif:
    """Find the pattern of a given width that the sequences share, by Gibbs sampling.

    Each chain repeatedly draws one sequence's site given the sites of all the others, and shifts
    the whole alignment when that improves it. The best alignment of all the chains is the motif.
    The same search is run on shuffled copies of the sequences, which gives the p-value.

    Parameters
    ----------
    sequences : list or dict of str, or Sequences
        DNA, RNA or proteins, of any lengths. A site never holds an ambiguous letter such as N or
        X, so those can mask what should be ignored.
    width : int
        The letters in a site, from 2 to 100.
    both_strands : bool, optional
        Whether a site may lie on the reverse strand. By default it may for DNA only.
    sites : {"zero or one", "one"}
        The sites in each sequence. The share of sequences that have one is estimated.
    n_resamples : int
        The shuffled copies. Each takes as long as the real search, and 0 skips the test.
    chains : int
        The independent searches of each copy. A weak or rare motif needs more.
    sweeps : int
        How often a chain draws the site of each sequence.
    alphabet : {"dna", "rna", "protein"}, optional
        By default it is inferred from the letters.
    rng : int or Generator, optional
        The seed. The same seed gives the same result on every device.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "auto". By default it is that of `gpustat.config`.

    Returns
    -------
    Motif
        The sites, their profile and its significance.

    References
    ----------
    Lawrence, Altschul, Boguski, Liu, Neuwald and Wootton (1993). Detecting subtle sequence
    signals: a Gibbs sampling strategy for multiple alignment. Science 262, 208-214.

    Examples
    --------
    >>> from gpustat import align
    >>> texts = ["CCTTGACAGCTAGC", "AGGCATTGACAGCA", "TTGACAGCGGATCC", "GATCGCTGTCAAAT"]
    >>> found = align.motif(texts, width=8, rng=1)
    >>> found.consensus, found.starts.tolist(), found.strands.tolist()
    ('TTGACAGC', [2, 5, 0, 4], [1, 1, 1, -1])
    """
    width = whole_number(width, "width", 2, MAX_WIDTH)
    may_lack = choice(sites, "sites", ("zero or one", "one")) != "one"
    data_sets = 1 + whole_number(n_resamples, "n_resamples", 0, 10**6)
    chains, sweeps = (
        whole_number(chains, "chains", 1, 10**6),
        whole_number(sweeps, "sweeps", 1, 10**6),
    )
    seed, key = seed_and_key(rng)
    packed = ANY_LETTERS.pack(sequences, "sequences")
    letters, windows = _windows(packed, width, alphabet, both_strands)

    size, count = len(letters), len(windows.members)
    background, word_length = windows.background(size), windows.word_length(width, size)
    model = _Model.of(background, count, width, may_lack)
    tables = Tables(
        windows.words(data_sets, size, word_length, key),
        (np.arange(size**word_length) % size).astype(np.uint8),
        windows.positions,
        windows.bounds,
        _whole(-np.log2(np.diff(windows.bounds))),
        model.gains,
        model.absences,
    )
    shape = width, size, word_length, size**word_length, int(np.diff(windows.bounds).max())
    phases = round(OPENING * sweeps), sweeps, sweeps + MAX_SHIFT
    settings = Settings(*shape, chains, *phases, key)
    cost = _LOOKUP_COST * settings.sweeps * len(windows.positions) * (4 + width / word_length)
    problems = chains * data_sets
    effort = Effort(cost * problems, 16 * problems, tables.words.nbytes, launches=4)
    with use(device, effort=effort) as chosen:
        chain_sites, scores = _run(tables, settings, cost, chosen)

    bits = (scores + model.totals[np.count_nonzero(chain_sites != NO_SITE, axis=2)]) / UNITS
    best = chain_sites[0, bits[0].argmax()]
    has_site, (starts, strands) = best != NO_SITE, windows.located(best, width)
    codes = windows.letters[windows.positions[best[has_site], None] + np.arange(width)]
    if strands[has_site].sum() < 0:  # Both orientations are as good, so most sites read forwards.
        codes, strands = 3 - codes[:, ::-1], -strands
    placed = np.repeat([[NO_SITE], [0]], len(packed), axis=1)
    placed[:, windows.members[has_site]] = starts[has_site], strands[has_site]
    return Motif(
        starts=placed[0],
        strands=placed[1],
        names=packed.names,
        letters=letters,
        background=background,
        both_strands=windows.strands == 2,
        chain_scores=bits[0],
        null_scores=bits[1:].max(axis=1),
        seed=seed,
        device=chosen.name,
        _codes=codes,
    )


def _windows(
    packed: Sequences, width: int, alphabet: str | None, both_strands: bool | None
) -> tuple[str, Windows]:
    """The alphabet's letters, and the windows of the sequences."""
    if len(packed._codes) > MAX_LETTERS or packed.lengths.max(initial=0) > MAX_SEQUENCE_LETTERS:
        raise InputError(
            f"a motif is sought in at most {MAX_LETTERS:,} letters, and {MAX_SEQUENCE_LETTERS:,} "
            "in a sequence; cut out the regions of interest"
        )
    codes = ANY_LETTERS.indices(packed.alphabet).astype(np.uint8)[packed._codes]
    counts = np.bincount(codes, minlength=len(LETTERS))
    alphabet = alphabet_of(counts, alphabet)
    letters = ALPHABETS[alphabet]
    if alphabet == "protein" and both_strands:
        raise InputError("a protein has no reverse strand; leave out both_strands")
    spelled = LETTERS if alphabet == "protein" else LETTERS.replace("TU", 2 * letters[3])
    numbers = np.array([letters.find(letter) % (UNKNOWN + 1) for letter in spelled], np.uint8)
    strands = 1 + bool(alphabet == "dna" if both_strands is None else both_strands)
    windows = Windows.of(numbers[codes], packed.lengths, width, strands)
    if len(windows.members) < MIN_SITES:
        raise InputError(
            f"a motif needs at least {MIN_SITES} sequences with {width} unambiguous letters in a "
            f"row, but {len(windows.members)} of the {len(packed):,} have them"
        )
    return letters, windows


class _Model(NamedTuple):
    """The score of an alignment is its log odds against the background, with the columns' Dirichlet
    prior and a uniform prior on the share of sequences with a site integrated out (Liu 1994)."""

    gains: Integers
    absences: Integers
    totals: Floats  # The part of the score that depends only on the number of sites.

    @classmethod
    def of(cls, background: Floats, sequences: int, width: int, may_lack: bool) -> "_Model":
        pseudocounts, others = PSEUDOCOUNTS[len(background)], np.arange(sequences)
        gains = np.log2(1 + np.arange(sequences + 1) / (pseudocounts * background[:, None]))
        dilution = width * np.log2(1 + others / pseudocounts)
        odds = np.log2((others + 1) / (sequences - others)) * may_lack
        absences = _whole(np.array([dilution - np.log2(OPENING_ODDS), dilution - odds]))
        absences[:, : MIN_SITES if may_lack else None] = IMPOSSIBLE
        totals = np.append(0, np.cumsum(odds - dilution)) - np.log2(sequences + 1) * may_lack
        return cls(_whole(gains).clip(0, MAX_GAIN), absences, UNITS * totals)


def _whole(bits: Floats) -> Integers:
    return np.rint(UNITS * bits).astype(np.int32)


def _run(
    tables: Tables, settings: Settings, cost: float, device: Device
) -> tuple[Integers, Integers]:
    """The last windows and the score of each chain, by data set."""
    kernels, data_sets, sequences = KERNELS.on(device), len(tables.words), len(tables.penalties)
    padded = blocks_for(settings.chains, kernels.LANES) * kernels.LANES
    sites = np.empty((data_sets * padded, sequences), np.int32)
    scores = np.empty(len(sites), np.int64)
    batch.run(
        partial(kernels.sample, Tables(*device.put_all(tables)), settings._replace(chains=padded)),
        len(sites),
        device,
        cost=cost,
        label="motif chains",
        outputs=[OnDevice(sites), OnDevice(scores)],
        scratch=4 * settings.max_windows,
        grain=kernels.LANES,
    )
    wanted = np.s_[:, : settings.chains]
    return sites.reshape(data_sets, padded, -1)[wanted], scores.reshape(data_sets, -1)[wanted]
