"""Turns the kernels' outputs into the fields of a result."""

from typing import Any

from gpustat._backend.arrays import Array
from gpustat._backend.device import Device
from gpustat._core.checks import choice
from gpustat.kalman._kernels.system import Outputs
from gpustat.kalman._series.layout import Layout


def var_width(states: int, cov: str) -> int:
    return states * states if choice(cov, "cov", ("diag", "full")) == "full" else states


def deliver(device: Device, layout: Layout, **arrays: Array) -> dict[str, Any]:
    """The fields of a result: arrays as the caller's kind and shape, and where they were made."""
    fields = {name: layout.restore(device.deliver(array)) for name, array in arrays.items()}
    return fields | {"_layout": layout, "device": device.name}


def state_fields(device: Device, layout: Layout, out: Outputs, cov: str) -> dict[str, Any]:
    """`mean`, `var` and `cov` for a result about the states."""
    if cov.lower() == "diag":
        return deliver(device, layout, mean=out.mean, var=out.var) | {"cov": None}
    states = out.mean.shape[2]
    var, matrices = out.var[:, :, :: states + 1], out.var.reshape(*out.mean.shape, states)
    return deliver(device, layout, mean=out.mean, var=var.copy(), cov=matrices)
