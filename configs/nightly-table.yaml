# Score one night's rows for every customer, with a fitted HMM. $DATA is a folder or an s3:// URL.
version: 1
input: ${DATA}/usage/{date}.parquet
model: ${DATA}/models/usage.nc
sequence: customer
time: day
# A skipped day is a missing step. Only a model that was not fitted on daily times needs this line.
step: 1D
records: ${DATA}/runs/{date:%Y-%m}
score:
  output: ${DATA}/scores.parquet
  append_along: row
  outputs: [log_density, filtered]
  dtype: float32
  max_missing_share: 0.2
