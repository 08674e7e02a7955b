"""Which component of the emission each state of a chain emits from."""

from bigmix.kernels.memory import Floats


class StateMap:
    """A map from states to components. This one is the identity, and a subclass may let states share a component.

    Arrays have a column for each observation. Those that are returned must be C-contiguous float64.
    """

    def to_states(self, log_densities: Floats) -> Floats:
        """Give each state the row of its component: (components, columns) becomes (states, columns)."""
        return log_densities

    def to_components(self, posteriors: Floats) -> Floats:
        """Give each component the sum of its states' rows: (states, columns) becomes (components, columns)."""
        return posteriors
