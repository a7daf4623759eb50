# A small forecaster that trains in under two minutes on two CPU cores. Without a data.path its series are synthetic.
task: forecaster

data:
  synthetic_rows: 4000
  series_per_window: 4

model:
  patch: 16
  context: 256
  width: 32
  heads: 2
  layers: 3
  feed_forward: 64
  components: 2
  dropout: 0.1

train:
  steps: 1500
  batch_size: 16
  eval_batch_size: 128
  lr: 3e-3
  warmup_steps: 50
  final_lr_share: 0.02
  log_every: 100

guards:
  out_of_memory: auto
