"""What a model knows about the series, variables and times that its arrays are for."""

from typing import Any

from gpustat.kalman._models.model import Model, Source
from gpustat.kalman._models.state_space import StateSpace
from gpustat.kalman._series.layout import Layout, Timeline, rows_named


class LabelledStateSpace(StateSpace):
    """A fitted model, which finds its series and variables in labelled data by their names.

    With a `timeline`, its time axes go with those dates and not with the rows of the data.
    """

    def __init__(
        self,
        model: StateSpace,
        series: Any,
        variables: Any = None,
        timeline: Timeline | None = None,
    ) -> None:
        vars(self).update(vars(model))
        self.layout = Layout(True, series if self._series else None, None, variables, timeline)


def layout_of(model: Model) -> Layout | None:
    return model.layout if isinstance(model, LabelledStateSpace) else None


def time_axis(model: Model) -> int | None:
    """The steps that a time-varying model's arrays cover, if they go with the rows of y."""
    if (layout := layout_of(model)) and layout.timeline:
        return None
    return min(model._steps.values(), default=None) if isinstance(model, StateSpace) else None


def goes_by_position(model: Model) -> bool:
    """Whether the model has arrays for each series, but no names for them."""
    layout = layout_of(model)
    is_named = layout is not None and layout.series is not None
    return isinstance(model, StateSpace) and bool(model._series) and not is_named


def source_for(model: Model, names: Any, count: int, steps: range) -> Source:
    """The model of `count` series, which may have `names`."""
    layout = layout_of(model)
    if layout is None or (order := rows_named(names, layout.series, "the fit")) is None:
        return model._source(count, steps)
    return model._source(len(layout.series), steps).only(order)
