"""Turns the kernels' outputs into the fields of a result."""

from typing import Any

from gpustat._backend.arrays import Array
from gpustat._core.checks import choice
from gpustat.kalman._kernels.system import Outputs
from gpustat.kalman._linear.plan import FilterPlan
from gpustat.kalman._series.layout import Layout


def var_width(plan: FilterPlan, cov: str) -> int:
    states = plan.structure.reported
    return states * states if choice(cov, "cov", ("diag", "full")) == "full" else states


def deliver(plan: FilterPlan, layout: Layout, **arrays: Array) -> dict[str, Any]:
    """The fields of a result: arrays as the caller's kind and shape, and where they were made."""
    fields = {name: layout.restore(plan.device.deliver(array)) for name, array in arrays.items()}
    return fields | {"_layout": layout, "device": plan.device.name}


def state_fields(plan: FilterPlan, layout: Layout, out: Outputs, cov: str) -> dict[str, Any]:
    """`mean`, `var` and `cov` for a result about the states."""
    states, named = plan.structure.reported, {"_names": plan.source.names}
    if cov.lower() == "diag":
        return deliver(plan, layout, mean=out.mean, var=out.var) | named | {"cov": None}
    var, matrices = out.var[:, :, :: states + 1], out.var.reshape(*out.mean.shape, states)
    return deliver(plan, layout, mean=out.mean, var=var.copy(), cov=matrices) | named
