"""The result variables. Each declares the quantities that it needs, and computes itself from them."""

from bigmix.posterior.outputs.base import OUTPUTS, Output, per_of_variable
from bigmix.posterior.outputs.builtin import FilterState, Imputed, LogDensity, Residual
from bigmix.posterior.outputs.request import NO_REQUEST, Request, causal_outputs, output_names, requested_outputs

__all__ = [
    "NO_REQUEST",
    "OUTPUTS",
    "FilterState",
    "Imputed",
    "LogDensity",
    "Output",
    "Request",
    "Residual",
    "causal_outputs",
    "output_names",
    "per_of_variable",
    "requested_outputs",
]
