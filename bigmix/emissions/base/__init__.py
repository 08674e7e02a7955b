"""The base class of the families, and the records that its methods take and return."""

from bigmix.emissions.base.emission import Densities, Emission, family_named
from bigmix.emissions.base.form import Form, Traits, Vocabulary
from bigmix.emissions.base.imagined import NOTHING, Imagined, Together
from bigmix.emissions.base.rules import Finding, Rules
from bigmix.emissions.base.statistics import Statistics, add, scaled, with_more_sums
from bigmix.emissions.base.tile import Tile, worked_out

__all__ = [
    "NOTHING",
    "Densities",
    "Emission",
    "Finding",
    "Form",
    "Imagined",
    "Rules",
    "Statistics",
    "Tile",
    "Together",
    "Traits",
    "Vocabulary",
    "add",
    "family_named",
    "scaled",
    "with_more_sums",
    "worked_out",
]
