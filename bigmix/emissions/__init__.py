"""The families of distributions that a component or a state can hold."""

from bigmix.emissions.contract import Emission, family_named
from bigmix.emissions.gaussian import Gaussian

__all__ = ["Emission", "Gaussian", "family_named"]
