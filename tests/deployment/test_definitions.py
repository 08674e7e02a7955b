"""What the example files say, without running them."""

import datetime
import re
from pathlib import Path

import pytest
import yaml

from bigmix.jobs import outcome
from bigmix.jobs.job_file import read_job

ROOT = Path(__file__).parents[2]
VARIABLES = {"DATA": "/data", "BUCKET": "bucket", "SCHEDULER": "tcp://127.0.0.1:8786", "WORKERS": "2"}


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_every_config_is_a_valid_job(path, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    job = read_job(str(path), datetime.date(2026, 1, 31))
    assert not re.search(r"\$|\{date", job.model_dump_json())


def image_user():
    return int(re.findall(r"^USER (\d+)$", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE)[-1])


def cron_job():
    return yaml.safe_load((ROOT / "pipelines/cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"]


def test_nothing_runs_as_root():
    context = cron_job()["template"]["spec"]["securityContext"]
    assert context["runAsNonRoot"] is True
    assert context["runAsUser"] == image_user() != 0


def test_compose_keeps_the_image_user_and_publishes_nothing_beyond_loopback():
    for service in yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"].values():
        assert not {"user", "privileged", "network_mode"} & set(service)
        assert all(str(port).startswith("127.0.0.1:") for port in service.get("ports", []))


def test_kubernetes_retries_only_what_may_pass():
    job = cron_job()
    assert job["template"]["spec"]["restartPolicy"] == "Never"  # podFailurePolicy needs it.
    rules = [rule for rule in job["podFailurePolicy"]["rules"] if "onExitCodes" in rule]
    assert {rule["onExitCodes"]["containerName"] for rule in rules} == {
        container["name"] for container in job["template"]["spec"]["containers"]
    }
    assert {rule["action"]: rule["onExitCodes"]["values"] for rule in rules} == {
        "FailJob": [outcome.EXIT_DEFECT, outcome.EXIT_BAD_INPUT, outcome.EXIT_REJECTED],
        "Count": [outcome.EXIT_BUSY, outcome.EXIT_RETRY, outcome.EXIT_TERMINATED],
    }
