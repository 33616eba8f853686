"""The result of a search with profile HMMs."""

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
from gpustat.align._hmm.pipeline import DOMAIN, STAGES, Matches
from gpustat.align._kernels.hmm.tables import CODES
from gpustat.align._sequences.letters import LETTERS

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HMMHits(Result):
    """The targets that match each model in turn, best first, as `hmm_search` returns them.

    Attributes
    ----------
    models : tuple of ProfileHMM
    statistics : tuple of HMMStatistics
        Each model's own, or those simulated for a model that had none.
    database_size, database_letters
        The sequences that E-values refer to, and the letters that were searched.
    cutoff : str or None
        The kind of the models' thresholds that chose the hits, if E-values did not.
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
        """A row for each hit: model, target, bits, bias and evalue."""
        import pandas as pd

        scores = {"bits": self.bits, "bias": self.bias, "evalue": self.evalue}
        return pd.DataFrame(self._labels(self._matches.hits) | scores)

    @property
    def domains(self) -> "pd.DataFrame":
        """A row for each domain. Positions count from 0, and ends are exclusive."""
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
        steps = self._matches.steps[self._step_starts[number] : self._step_starts[number + 1]]
        columns = ["-"] * len(self.models[self._matches.domains["model"][number]])
        for node, letter in zip(*np.divmod(steps, CODES), strict=True):
            if node > 0:
                columns[node - 1] = LETTERS[letter]
            else:
                columns[-node - 1] += LETTERS[letter].lower()
        return "".join(columns)

    @cached_property
    def _owners(self) -> Integers:
        """The hit of each domain that was found, whether it is reported or not."""
        return np.repeat(np.arange(len(self)), self._matches.hits["domains"])

    @cached_property
    def _step_starts(self) -> Integers:
        domains = self._matches.domains
        return np.append(0, np.cumsum(domains["target_end"] - domains["target_start"]))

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
