"""For Airflow 3. Each run, at midnight in UTC, takes the day that has just ended, and so does its retry or backfill."""

import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from airflow.timetables.interval import CronDataIntervalTimetable

# With a plain "@daily", `ds` would be the day that is just beginning.
DAILY = CronDataIntervalTimetable("@daily", timezone="UTC")

with DAG("bigmix_daily", schedule=DAILY, start_date=datetime.datetime(2026, 1, 1), catchup=False):
    BashOperator(
        task_id="fit_and_score",
        bash_command='bigmix run "$JOBS/s3-cluster.yaml" --date {{ ds }}',
        env={"JOBS": "/etc/bigmix", "BUCKET": "my-bucket", "SCHEDULER": "tcp://dask-scheduler:8786"},
        append_env=True,
        retries=3,
        retry_delay=datetime.timedelta(minutes=5),
    )
