from typing import ClassVar

import numpy as np
import pytest

import bigmix as bm


class Floored(bm.Poisson):
    family = "floored_poisson"
    argument_names = ("rates", "floor")
    fit_options: ClassVar = {"floor": 1.0}

    def __init__(self, rates, floor):
        super().__init__(np.maximum(rates, floor))
        self.floor = floor

    @classmethod
    def neutral(cls, values, vocabularies, form):
        return cls(np.ones((form.n_components, values.shape[1])), form.options["floor"])


def test_a_fit_takes_a_familys_own_options(tmp_path):
    counts = np.array([0, 0, 1, 0.0])
    assert bm.fit_mixture(counts, 1, family="floored_poisson").model.emission.rates == 1
    bm.save(bm.select(counts, 1, family="floored_poisson", floor=0.5).best, tmp_path / "model.nc")
    assert bm.load(tmp_path / "model.nc").emission.rates == 0.5
    with pytest.raises(TypeError, match="'floor'"):
        bm.fit_mixture(counts, 1, family="poisson", floor=0.5)
