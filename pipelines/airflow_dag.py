"""For Airflow 3. The run's date is Airflow's, so that a retry or a backfill works on the same day."""

import datetime

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG("bigmix_daily", schedule="@daily", start_date=datetime.datetime(2026, 1, 1), catchup=False):
    BashOperator(
        task_id="fit_and_score",
        bash_command='bigmix run "$JOBS/s3-cluster.yaml" --date {{ ds }}',
        env={"JOBS": "/etc/bigmix", "BUCKET": "my-bucket", "SCHEDULER": "tcp://dask-scheduler:8786"},
        append_env=True,
        retries=3,
        retry_delay=datetime.timedelta(minutes=5),
    )
