"""What every family has. The base class is the normal family, of linear models."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from gpustat._backend.arrays import Floats
from gpustat._core.checks import choice
from gpustat._errors import InputError
from gpustat.mixed._design.formula import Formula, successes_and_failures
from gpustat.mixed._design.records import Records
from gpustat.mixed._equations.equations import Equations, Response


class Family:
    """A family with its link, and the records' values `y`, (records, traits).

    Attributes:
        lacks: The methods of a model that the family does not have.
        instead: What a refusal of one of those advises.
        columns: How many a step towards the solution solves for.
    """

    name: ClassVar[str] = "gaussian"
    links: ClassVar[tuple[str, ...]] = ("identity",)
    has_residuals: ClassVar[bool] = True
    lacks: ClassVar[tuple[str, ...]] = ()
    instead: ClassVar[str] = ""
    columns = 1

    def __init__(self, records: Records, link: str | None = None) -> None:
        name = f"the link of the {self.name} family"
        self.link = self.links[0] if link is None else choice(link, name, self.links)
        self.y = records.y

    @classmethod
    def read(cls, data: Any, traits: list[str], missing: Any, options: dict[str, Any]) -> Records:
        """The records. `options` has the model's weights and residual_by."""
        if pair := next(filter(successes_and_failures, traits), None):
            raise InputError(
                f"{pair} needs family='binomial'; write several traits of a linear model as a + b"
            )
        return Records(data, traits, missing)

    @classmethod
    def leave_out(cls, records: Records, formula: Formula) -> None:
        """Drop any records that the family cannot use."""

    def require(self, method: str) -> None:
        if method in self.lacks:
            raise InputError(f"{method} is for linear models; {self.instead}")

    def with_response(self, records: Records, y: Floats) -> Self:
        other = copy.copy(self)
        other.y = y
        return other

    def response(self, equations: Equations) -> Response:
        """What the solvers start from."""
        return equations.response([self.y - equations.records.offsets])

    def with_residual(self, variances: Any) -> Any:
        """The user's variances for the equations, which in other families have a residual of 1."""
        if self.has_residuals or not isinstance(variances, Mapping):
            return variances
        if np.ravel(variances.get("residual", 1)).tolist() != [1]:
            raise InputError(self._residual_refusal())
        return {**variances, "residual": 1}

    def with_theta_of(self, values: Any, argument: str | None) -> tuple[Self, Any]:
        """The family with the "theta" among the user's variances, and the others.

        It must be there if the name of their `argument` is given.
        """
        return self, values

    def draw(self, eta: Floats, rng: np.random.Generator) -> Floats:
        """Responses, (..., records, traits). A linear model's eta comes with its residuals."""
        return eta

    def _residual_refusal(self) -> str:
        return f"a {self.name} model has no residual variance; leave it out"
