"""The mixture model."""

from typing import ClassVar

from numpy.typing import ArrayLike

from bigmix.emissions.base import Emission
from bigmix.models.base import Model
from bigmix.parameters import probabilities
from bigmix.schema import Schema


class Mixture(Model):
    """Each observation comes from one component, chosen independently.

    Parameters
    ----------
    weights : (K,)
    emission : K distributions
    schema : the features and layout of the data; a fit sets it
    """

    kind = "mixture"
    class_dim = "component"
    dimensions: ClassVar = {"weights": ("component",)}
    argument_names = ("weights", "emission", "schema")

    def __init__(self, weights: ArrayLike, emission: Emission, *, schema: Schema | None = None) -> None:
        super().__init__(emission, schema)
        self.weights = probabilities("weights", weights, {"components": self.n_components})
