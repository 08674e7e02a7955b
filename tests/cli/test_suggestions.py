"""The commands that a command suggests next."""

from bigmix.cli.work import _reporting


def test_no_report_is_suggested_for_csv_in_capitals():
    assert _reporting("model.nc", "SCORES.CSV") == []
