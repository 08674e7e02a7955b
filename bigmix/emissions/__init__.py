"""The families of distributions that a component or a state can hold."""

from bigmix.emissions.categorical import Categorical
from bigmix.emissions.contract import Emission, family_named
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.poisson import Poisson

__all__ = ["Categorical", "Emission", "Gaussian", "Poisson", "family_named"]
