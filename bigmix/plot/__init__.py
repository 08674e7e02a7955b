"""Plots of fits, models and scores. Each takes `ax=None` and returns the axes; matplotlib loads on first use."""

from bigmix.plot.canvas import colours
from bigmix.plot.distributions import components
from bigmix.plot.fits import convergence, selection, transitions
from bigmix.plot.maps import label_map
from bigmix.plot.series import sequence
from bigmix.plot.slopes import effects

__all__ = ["colours", "components", "convergence", "effects", "label_map", "selection", "sequence", "transitions"]
