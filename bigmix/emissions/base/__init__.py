"""The base class of the families, and the records that its methods take and return."""

from bigmix.emissions.base.emission import (
    Emission,
    Finding,
    Form,
    Rules,
    Statistics,
    Tile,
    Vocabulary,
    add,
    family_named,
    scaled,
    worked_out,
)

__all__ = [
    "Emission",
    "Finding",
    "Form",
    "Rules",
    "Statistics",
    "Tile",
    "Vocabulary",
    "add",
    "family_named",
    "scaled",
    "worked_out",
]
