"""A profile HMM's plain Forward and Viterbi scores."""

from functools import partial

import numpy as np

from gpustat._backend import batch
from gpustat._backend.arrays import Floats
from gpustat._backend.chunks import Chunk
from gpustat._backend.device import Device, use
from gpustat._backend.prediction import Effort
from gpustat._core.types import DeviceChoice
from gpustat._errors import InputError
from gpustat.align._hmm.model import ProfileHMM
from gpustat.align._hmm.stages import Stages, as_letters, null_nats
from gpustat.align._kernels.hmm.tables import Profile
from gpustat.align._sequences.packed import SequenceData, Shards

FULL_GPU = 5000  # The targets that keep all of a GPU's warps busy.


def forward(
    model: ProfileHMM,
    targets: SequenceData,
    *,
    check_alphabet: bool = True,
    device: DeviceChoice = None,
) -> Floats:
    """The Forward score of each target: the sum over all its local paths through the model.

    The model is configured as in HMMER, for any number of local hits and for each target's length.
    The scores are in double precision, and lack the correction for biased composition that
    `hmm_search` makes, so they are those of `hmmsearch --max --nonull2`.

    Parameters
    ----------
    model : ProfileHMM
        The model to score against.
    targets : list or dict of str, or Sequences
        The sequences to score.
    check_alphabet : bool
        Refuse targets that look like DNA or RNA under a protein model, and the reverse.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "auto". By default it is that of `gpustat.config`.

    Returns
    -------
    array of (targets,)
        Bits over the null model. An empty target gets -inf.

    Examples
    --------
    >>> from gpustat import align
    >>> model = align.ProfileHMM.from_msa(["WHCMYFPDWNEC", "WHCLYFPEWNEC"])
    >>> align.forward(model, ["MKWHCMYFPDWNECGS", "MKVLAAGIST"]).round().tolist()
    [48.0, -4.0]
    """
    return _bits(model, targets, False, check_alphabet, device)


def viterbi(
    model: ProfileHMM,
    targets: SequenceData,
    *,
    check_alphabet: bool = True,
    device: DeviceChoice = None,
) -> Floats:
    """The Viterbi score of each target: that of its best path through the model.

    Parameters
    ----------
    model, targets, check_alphabet, device
        As in `forward`.

    Returns
    -------
    array of (targets,)
        Bits over the null model. An empty target gets -inf.

    Examples
    --------
    >>> from gpustat import align
    >>> model = align.ProfileHMM.from_msa(["WHCMYFPDWNEC", "WHCLYFPEWNEC"])
    >>> align.viterbi(model, ["MKWHCMYFPDWNECGS", "MKVLAAGIST"]).round().tolist()
    [48.0, -7.0]
    """
    return _bits(model, targets, True, check_alphabet, device)


def _bits(
    model: ProfileHMM,
    texts: SequenceData,
    is_viterbi: bool,
    check_alphabet: bool,
    device: DeviceChoice,
) -> Floats:
    if not isinstance(model, ProfileHMM):
        raise InputError(f"model must be a ProfileHMM, as from io.read_hmm, not {model!r}")
    targets = as_letters(model._encoder(check_alphabet).pack(texts, "targets", is_database=True))
    bits = np.empty(len(targets))
    cost = len(model) * targets.lengths.astype(float)
    effort = Effort(cost.sum(), min(len(targets), FULL_GPU), len(targets._codes), launches=4)
    with use(device, effort=effort) as chosen:
        batch.run(
            partial(_fill_bits, model._profile(), is_viterbi, chosen),
            len(targets),
            chosen,
            cost=cost,
            label="profile HMM",
            inputs=[Shards(targets)],
            outputs=[bits],
            schedule="whole",
            distribute=True,
        )
    return bits


def _fill_bits(
    profile: Profile, is_viterbi: bool, device: Device, _: Chunk, shard: Shards, bits: Floats
) -> None:
    targets, bits[...] = shard.sequences, -np.inf
    order = targets._longest_first()
    nats = Stages(profile, targets, device).score(order, is_viterbi, "profile HMM")
    bits[order] = (nats - null_nats(targets.lengths[order])) / np.log(2)
