from pytest import approx

from tests.drill import Drill


def test_no_job_is_lost_or_counted_twice_whatever_breaks(site):
    outcome = Drill(site, seed=1, outage_s=2).run(jobs=24, longest_s=12)
    assert (outcome.runs, outcome.not_once, outcome.drained) == (24, [], {})
    assert outcome.device_hours == approx(outcome.sacct_device_hours, rel=0.01)
    assert outcome.worst_error_s <= 2
    assert outcome.coverage > 0
