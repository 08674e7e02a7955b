"""EM with jumps."""

from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.em import EMSettings
from bigmix.emissions.base import Finding
from tests.builders import two_components


def test_a_step_that_is_undone_takes_its_findings_with_it():
    start = two_components()
    run = AcceleratedEM(start, EMSettings(), is_settled=True)
    run.history = [-100.0]
    run.pending = two_components()
    run._pending_findings = [Finding("collapsed", 0, "collapsed")]
    run.receive({"log_likelihood": -100 - 1e-12, "weight": 50.0, "observed": 50})
    assert run.stop_reason == "converged"
    assert run.model is start
    assert run.findings == []
