# Fit a mixture to one day's data on S3 and score with it, on a running cluster.
# This process and each worker find their own credentials, in the usual AWS places.
version: 1
input: s3://${BUCKET}/input/{date}.zarr
model: s3://${BUCKET}/models/{date}.nc
records: s3://${BUCKET}/runs
fit:
  kind: mixture
  n_components: 4
score:
  output: s3://${BUCKET}/scores/{date}.zarr
  outputs: [label, log_density]
cluster:
  scheduler: ${SCHEDULER}
  wait: 30
