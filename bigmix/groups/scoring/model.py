"""The one model that scores for an array of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import xarray as xr

from bigmix.emissions.base import Emission
from bigmix.groups import encoding
from bigmix.groups.batch import ModelBatch, largest_model
from bigmix.groups.index import GroupIndex
from bigmix.groups.scoring.emission import GroupedEmission
from bigmix.groups.scoring.latent import GroupedChain, GroupedWeights
from bigmix.models import HMM, Mixture, Model
from bigmix.schema import Schema


class _GroupedModel(Model):
    """It is stored and hashed as its array of models is."""

    @property
    def _grouped(self) -> GroupedEmission:
        assert isinstance(self.emission, GroupedEmission)
        return self.emission

    @cached_property
    def representative(self) -> Model:
        return largest_model(self._grouped.batches).replace(schema=self.schema)

    def encode(self) -> tuple[xr.Dataset, dict[str, Any]]:
        assert self.schema is not None
        return encoding.encode(self._grouped.index, self._grouped.batches, self.schema)


class GroupedMixture(_GroupedModel, Mixture):
    """A mixture whose parameters go by each row's group."""


class GroupedHMM(_GroupedModel, HMM):
    """An HMM whose parameters go by each sequence's group."""


def scorer_for(index: GroupIndex, batches: Sequence[ModelBatch], schema: Schema) -> Model:
    # A scorer is never fitted or drawn from, so the read-only part of an emission is all that it needs.
    emission = cast(Emission, GroupedEmission(index, batches))
    n_classes = emission.n_components
    even = np.full(n_classes, 1 / n_classes)
    if isinstance(batches[0].representative, Mixture):
        return GroupedMixture.of(GroupedWeights(even, batches, index.size), emission, schema)

    in_first_state = np.eye(n_classes)[0]
    chain = GroupedChain(in_first_state, np.tile(even, (n_classes, 1)), batches, index.size)
    return GroupedHMM.of(chain, emission, schema)
