"""The threshold family, under the name by which the samplers know it."""

from gpustat.mixed._equations.families import Threshold

Categories = Threshold
