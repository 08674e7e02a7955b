# Score one night's rows for every customer, with a fitted HMM. $DATA is a folder or an s3:// URL.
version: 1
input: ${DATA}/usage/{date}.parquet
model: ${DATA}/models/usage.nc
sequence: customer
time: day
# The days since a customer's last row count as missing steps.
step: 1D
records: ${DATA}/runs/{date:%Y-%m}
score:
  output: ${DATA}/scores.parquet
  append_along: row
  outputs: [log_density, filtered]
  dtype: float32
  max_missing_share: 0.2
