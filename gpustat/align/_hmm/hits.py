"""The result of a search with profile HMMs."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpustat._backend.arrays import Floats, Integers
from gpustat._core.checks import whole_number
from gpustat._core.result import Result
from gpustat._errors import InputError
from gpustat.align._hmm.model import HMMStatistics, ProfileHMM
from gpustat.align._hmm.pipeline import DOMAIN, STAGES, Matches, runs
from gpustat.align._kernels.hmm.tables import CODES
from gpustat.align._sequences.databases import evalue_limit
from gpustat.align._sequences.letters import LETTERS
from gpustat.align._sequences.rows import GAP

if TYPE_CHECKING:
    import pandas as pd

INCLUSION_EVALUE = 1e-3

_MATCHED = np.frombuffer(LETTERS.ljust(GAP + 1, "-").encode(), np.uint8)
_INSERTED = np.frombuffer(LETTERS.lower().ljust(GAP + 1, ".").encode(), np.uint8)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HMMHits(Result):
    """The targets that match each model in turn, best first, as `hmm_search` returns them.

    Attributes
    ----------
    models : tuple of ProfileHMM
        The models that were searched with.
    statistics : tuple of HMMStatistics
        Each model's own, or those simulated for a model that had none.
    database_size, database_letters : float, int
        The sequences that E-values refer to, and the letters that were searched.
    cutoff : str or None
        The kind of the models' thresholds that chose the hits, if E-values did not.

    Examples
    --------
    >>> from gpustat import align
    >>> model = align.ProfileHMM.from_msa(["MKWVTFISLLFLFSSAYS", "MRWITFLSLLFLF-SAHS"], "signal")
    >>> hits = align.hmm_search(model, {"albumin": "MKWVTFISLLFLFSSAYSRGVFRR", "other": "GSHMADEE"})
    >>> hits.domains[["model", "target", "target_start", "target_end"]]
        model   target  target_start  target_end
    0  signal  albumin             0          18
    """

    models: tuple[ProfileHMM, ...]
    statistics: tuple[HMMStatistics, ...]
    database_size: float
    database_letters: int
    cutoff: str | None
    _matches: Matches
    _names: dict[int, str]
    _descriptions: dict[int, str]
    _passed: Integers
    _domain_limits: tuple[float, Floats]  # The conditional E-value, and each model's bits.

    def __len__(self) -> int:
        return len(self._matches.hits)

    @property
    def model_index(self) -> Integers:
        """The position of each hit's model in `models`."""
        return self._matches.hits["model"].copy()

    @property
    def target_index(self) -> Integers:
        """The position of each hit's target in the database."""
        return self._matches.hits["target"].copy()

    @property
    def description(self) -> list[str]:
        """What follows each target's name in its header, or "" if nothing does."""
        return list(map(self._descriptions.get, self.target_index.tolist(), [""] * len(self)))

    @property
    def bits(self) -> Floats:
        """Each hit's score, from which `bias` has been taken."""
        return self._matches.hits["bits"].copy()

    @property
    def bias(self) -> Floats:
        """The null2 correction for each hit's composition, in bits."""
        return self._matches.hits["bias"].copy()

    @property
    def evalue(self) -> Floats:
        """The targets this good that chance alone would give the model in the database."""
        return self._matches.hits["pvalue"] * self.database_size

    def to_frame(self) -> "pd.DataFrame":
        """The hits as a table.

        Returns
        -------
        DataFrame
            A row for each hit, with the columns model, target, bits, bias and evalue. A target
            that has no name goes by its position in the database.

        Examples
        --------
        >>> from gpustat import align
        >>> model = align.ProfileHMM.from_msa(["MKWVTFISLLFLFSSAYS"])
        >>> align.hmm_search(model, {"a": "MKWVTFISLLFLFSSAYSRG"}).to_frame()["target"].tolist()
        ['a']
        """
        import pandas as pd

        scores = {"bits": self.bits, "bias": self.bias, "evalue": self.evalue}
        return pd.DataFrame(self._labels(self._matches.hits) | scores)

    @property
    def domains(self) -> "pd.DataFrame":
        """A row for each domain. Positions count from 0, and ends are exclusive.

        `hit` is the domain's row in `to_frame()`. `bits`, `bias` and `evalue` are as if it were its
        target's only domain, and `conditional_evalue` is as if only the model's hits had been
        searched. The envelope holds the letters that the domain probably lies within, and the
        other positions are those of its alignment. `accuracy` is the mean probability that a letter
        of the envelope is placed correctly.
        """
        import pandas as pd

        table, chosen = self._matches.domains[self._reported], self._reported
        columns = {"hit": self._owners[chosen], "bits": table["bits"], "bias": table["bias"]}
        columns["evalue"] = table["pvalue"] * self.database_size
        columns["conditional_evalue"] = self._conditional_evalues[chosen]
        positions = {name: table[name] for name in (DOMAIN.names or ())[5:]}
        return pd.DataFrame(self._labels(table) | columns | positions)

    @property
    def stages(self) -> "pd.DataFrame":
        """A row for each model: the targets searched, those that passed each filter, and hits."""
        import pandas as pd

        names = pd.Index([model.name for model in self.models], name="model")
        counts = np.column_stack([self._passed, self._hit_counts])
        return pd.DataFrame(counts, names, ["targets", *STAGES, "hits"])

    def alignment(self, domain: int) -> str:
        """A domain's letters against the whole of its model, as a row of an A2M file.

        Parameters
        ----------
        domain : int
            Its row in `domains`.

        Returns
        -------
        str
            A capital or "-" for each node, and small letters for those inserted between them.

        Examples
        --------
        >>> import numpy as np
        >>> from gpustat import align
        >>> emissions = 0.01 + 0.96 * np.equal.outer(list("GATTACAGGCTTCAGC"), list("ACGT"))
        >>> model = align.ProfileHMM("ACGT", emissions, [[0.9, 0.05, 0.05] + [0.5] * 4] * 17)
        >>> align.hmm_search(model, ["ATTACAGAGCTTCAGC"], filters=False).alignment(0)
        '-ATTACAGaGCTTCAGC'
        """
        if not len(self._reported):
            raise InputError("the search found no domains")
        number = self._reported[whole_number(domain, "domain", 0, len(self._reported) - 1)]
        (row,) = self._rows(np.array([number]), self._matches.domains["model"][number])
        return row

    def to_msa(self, max_evalue: float = INCLUSION_EVALUE, model: int = 0) -> dict[str, str]:
        """The multiple alignment of a model's significant domains.

        Parameters
        ----------
        max_evalue : float
            The limit for a target's E-value, and for a domain's conditional E-value.
        model : int
            The model's position in `models`.

        Returns
        -------
        dict
            A row for each domain, named "target/first-last" with positions from 1. It has a
            capital or "-" for each node, and small letters or "." in the columns of insertions.

        Examples
        --------
        >>> from gpustat import align
        >>> model = align.ProfileHMM.from_msa(["MKWVTFISLLFLFSSAYSRG"])
        >>> targets = {"a": "MKWVTFISLLFLFSSAYSRG", "b": "MKWVTFISLLEEFLFSSAYSRG"}
        >>> align.hmm_search(model, targets).to_msa()
        {'a/1-20': 'MKWVTFISLL..FLFSSAYSRG', 'b/1-22': 'MKWVTFISLLeeFLFSSAYSRG'}
        """
        model = whole_number(model, "model", 0, len(self.models) - 1)
        numbers = self._included(model, evalue_limit(max_evalue))
        table = self._matches.domains[numbers]
        parts = self._labels(table)["target"], table["target_start"] + 1, table["target_end"]
        names = list(map("{}/{}-{}".format, *parts))
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"two rows would be {repeated[0]}; give the targets distinct names")
        return dict(zip(names, self._rows(numbers, model), strict=True))

    def _included(self, model: int, max_evalue: float) -> Integers:
        """The numbers of a model's domains that are significant, in targets that are."""
        evalues = np.maximum(self._conditional_evalues, self.evalue[self._owners])
        return np.flatnonzero((self._matches.domains["model"] == model) & (evalues <= max_evalue))

    def _aligned(
        self, numbers: Integers, nodes: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
        """The codes of these domains by row and column, and whether each column is a node's."""
        sizes = self._matches.domains["target_end"] - self._matches.domains["target_start"]
        places, codes = np.divmod(self._matches.steps[runs(sizes, numbers)], CODES)
        # A domain starts with a match, so the last match before any letter is in its own row.
        positions, node = np.arange(len(places)), abs(places) - 1
        offsets = positions - np.maximum.accumulate(positions * (places > 0))
        np.maximum.at(widths := np.ones(nodes, np.int64), node, offsets + 1)
        columns = widths.cumsum() - widths
        rows = np.full((len(numbers), widths.sum()), GAP, np.uint8)
        rows[np.repeat(np.arange(len(numbers)), sizes[numbers]), columns[node] + offsets] = codes
        return rows, np.bincount(columns, minlength=rows.shape[1]) > 0

    def _rows(self, numbers: Integers, model: int) -> list[str]:
        codes, is_node = self._aligned(numbers, len(self.models[model]))
        characters = np.where(is_node, _MATCHED[codes], _INSERTED[codes])
        return [row.tobytes().decode() for row in characters]

    @cached_property
    def _owners(self) -> Integers:
        """The hit of each domain that was found, whether it is reported or not."""
        return np.repeat(np.arange(len(self)), self._matches.hits["domains"])

    @cached_property
    def _hit_counts(self) -> Integers:
        return np.bincount(self._matches.hits["model"], minlength=len(self.models))

    @cached_property
    def _conditional_evalues(self) -> Floats:
        """As if only the model's hits had been searched."""
        domains = self._matches.domains
        evalues: Floats = domains["pvalue"] * self._hit_counts[domains["model"]]
        return evalues

    @cached_property
    def _reported(self) -> Integers:
        domains, (max_evalue, min_bits) = self._matches.domains, self._domain_limits
        is_high = domains["bits"] >= min_bits[domains["model"]]
        return np.flatnonzero(is_high & (self._conditional_evalues <= max_evalue))

    def _labels(self, table: NDArray[Any]) -> dict[str, Any]:
        """A target that has no name goes by its position."""
        models, targets = np.array([m.name for m in self.models], object), table["target"].tolist()
        names = list(map(self._names.get, targets, targets))
        return {"model": models[table["model"]], "target": np.array(names, object)}

    def _filter_totals(self) -> str:
        totals = zip(STAGES, self._passed[:, 1:].sum(axis=0), strict=True)
        return ", ".join(f"{stage} {count:,}" for stage, count in totals)

    def _heading(self) -> str:
        return (
            f"{len(self):,} hit(s) with {len(self._reported):,} domain(s) of "
            f"{len(self.models):,} model(s) in {self._passed[0, 0]:,} sequences"
        )
