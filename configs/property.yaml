# A model of any properties of a composition, for a CPU or a GPU. Name your table, and its columns if there are several:
#   keel cv property --set data.path=gaps.csv --targets gap
task: property_model

data:
  val_share: 0.04

model:
  members: 4
  layers: 3
  width: 256
  input_dropout: 0.1
  trees: 200
  trim: 0.35
  network_share: 0.4

train:
  steps: 1500
  max_epochs: 200  # So a small table takes seconds.
  batch_size: 128
  eval_batch_size: 1024
  lr: 3e-3
  beta2: 0.99
  warmup_steps: 50
  final_lr_share: 0.01
  log_every: 250
  eval_every: 0  # So few rows are held out that they would pick the best checkpoint by chance.
  checkpoint_every: 500

guards:
  out_of_memory: auto
  recovery: rollback
