"""The components of a stack, as the ordinary kernels for tiles take them."""

from typing import Protocol

from bigmix.emissions.base import Tile
from bigmix.emissions.covariance.gaps import Correlated, Independent
from bigmix.emissions.poisson import log_peaks_of
from bigmix.kernels.em.stack import POISSON, PointLayout, Stack
from bigmix.kernels.gaussian.density import diagonal_log_density, triangular_log_density
from bigmix.kernels.gaussian.moments import diagonal_moments, full_moments
from bigmix.kernels.memory import Floats, padded
from bigmix.kernels.poisson import poisson_log_density, weighted_sums


class Components(Protocol):
    """Views of the components of the first few models of a stack."""

    def refresh(self) -> None:
        """Forget whatever was worked out from the stack's earlier points."""

    def log_density(self, tile: Tile, out: Floats) -> None:
        """Fill `out` (components, columns)."""

    def accumulate(self, tile: Tile, responsibilities: Floats) -> None:
        """Add a tile to the stack's sums."""


def _read_only(values: Floats) -> Floats:
    """Give a read-only view, as a model's parameters are. A writable array would compile each kernel a second time."""
    view = values.view()
    view.flags.writeable = False
    return view


class _Gaussians:
    def __init__(self, layout: PointLayout, stack: Stack, n_models: int) -> None:
        n = n_models * layout.n_components
        self._layout = layout
        self._is_matrix = layout.factor_order.size > 0
        self._points = stack.points[:n_models]
        self._means = _read_only(stack.means[:n])
        self._factors = stack.factors[:n]
        self._constants = stack.constants[:n]
        self._counts = stack.counts[:n]
        self._first = stack.first[:n]
        self._second = stack.second[:n]
        if self._is_matrix:
            self._second = self._second.reshape(n, padded(layout.n_features, 4), -1)
        self._for_gaps: Correlated | Independent | None = None

    def refresh(self) -> None:
        self._for_gaps = None

    def _with_gaps(self) -> Correlated | Independent:
        if self._for_gaps is None:
            n, d = self._means.shape
            dense = (self._means, self._factors, self._constants)
            covariances = self._points.take(self._layout.covariance_places, axis=1)
            if self._is_matrix:
                self._for_gaps = Correlated(dense, self._means, covariances.reshape(n, d, d))
            else:
                self._for_gaps = Independent(dense, self._means, covariances.reshape(n, d))
        return self._for_gaps

    def log_density(self, tile: Tile, out: Floats) -> None:
        if tile.has_gaps:
            self._with_gaps().log_density(tile, out)
        elif self._is_matrix:
            triangular_log_density(tile.values, self._means, self._factors, self._constants, out)
        else:
            diagonal_log_density(tile.values, self._means, self._factors, self._constants, out)

    def accumulate(self, tile: Tile, responsibilities: Floats) -> None:
        if tile.has_gaps:
            sums = {"counts": self._counts, "first": self._first, "second": self._second}
            self._with_gaps().accumulate(tile, responsibilities, sums)
        elif self._is_matrix:
            full_moments(tile.values, responsibilities, self._means, self._counts, self._first, self._second)
        else:
            diagonal_moments(tile.values, responsibilities, self._means, self._counts, self._first, self._second)


class _Poissons:
    def __init__(self, layout: PointLayout, stack: Stack, n_models: int) -> None:
        n = n_models * layout.n_components
        self._rates = _read_only(stack.means[:n])
        self._counts = stack.counts[:n]
        self._sums = stack.first[:n]

    def refresh(self) -> None:
        pass

    def log_density(self, tile: Tile, out: Floats) -> None:
        poisson_log_density(tile.values, self._rates, log_peaks_of(tile), out)

    def accumulate(self, tile: Tile, responsibilities: Floats) -> None:
        weighted_sums(tile.values, responsibilities, self._rates, self._counts, self._sums)


def components_of(layout: PointLayout, stack: Stack, n_models: int) -> Components:
    if layout.family == POISSON:
        return _Poissons(layout, stack, n_models)
    return _Gaussians(layout, stack, n_models)
