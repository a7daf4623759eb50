# A forecaster for ETTh1, seven hourly series of an electricity transformer, with the benchmark's split:
# 12, 4 and 4 months of 30 days. The table is ETT-small/ETTh1.csv of github.com/zhouhaoyi/ETDataset.
task: forecaster

data:
  path: data/ETTh1.csv
  rows: 14400
  val_size: 2880
  test_size: 2880
  series_per_window: 1

# Chosen on the validation rows. The table is small: larger models and longer runs do worse there.
model:
  patch: 96
  context: 672
  width: 32
  heads: 2
  layers: 2
  feed_forward: 64
  across_every: 0
  components: 1
  dropout: 0.2

train:
  steps: 400
  batch_size: 112
  eval_batch_size: 128
  lr: 4e-3
  warmup_steps: 20
  final_lr_share: 0.02
  log_every: 100
  eval_every: 200

guards:
  out_of_memory: auto
