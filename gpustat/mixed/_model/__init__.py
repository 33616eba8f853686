"""A mixed model: built once from a formula and data, and then solved or fitted often."""

from gpustat.mixed._model.model import Model

__all__ = ["Model"]
