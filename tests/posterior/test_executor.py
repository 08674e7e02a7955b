"""Executors of rows in memory."""

import numpy as np

from bigmix.posterior.executor import InMemoryHmm
from bigmix.posterior.hmm.stored import after_filtered
from bigmix.posterior.outputs import Request
from bigmix.posterior.outputs.builtin import Label
from bigmix.posterior.rows import Rows
from tests.builders import two_states


def test_a_short_path_goes_on_from_earlier_steps():
    model = two_states()
    rows = Rows([np.array([[1.5]])])  # Both states explain it equally well.
    edges = np.array([0, 1])
    request = Request([Label()])
    in_second_state = after_filtered(model, np.array([[0.0, 1.0]]))
    assert InMemoryHmm(rows, edges).scores(model, request)["label"] == [0]
    assert InMemoryHmm(rows, edges, first_messages=in_second_state).scores(model, request)["label"] == [1]
