# The formula VAE on the SuperCon table, for one GPU. Get the data with: scripts/get-data supercon
task: formula_vae

data:
  path: data/supercon.csv
  # Half of each batch is random formulas, and a quarter of those may be longer than the table's usually are.
  random_share: 0.5
  rare_share: 0.25

model:
  attention: window
  window: 32
  width: 256
  heads: 4
  layers: 4
  encoder_layers: 3
  feed_forward: 1024
  latent: 128
  memory_tokens: 16
  composition:
    latent: 16
    width: 512
    dropout: 0.2
  tc_predictor:
    members: 16
    layers: 4
    input_dropout: 0.02
    trim: 0.1
    network_share: 0.5
  max_elements: 8
  max_digits: 8
  max_tokens: 39

loss:
  formula: 1
  tc: 5
  magpie: 1
  stoichiometry: 1
  kl: 0.01
  kl_warmup_steps: 500

scheduled_sampling:
  mode: exact
  schedule: linear
  final_ratio: 0.5
  delay_steps: 1000
  steps: 5000

train:
  steps: 10000
  batch_size: 512
  lr: 1e-3
  warmup_steps: 200
  final_lr_share: 0.01
  log_every: 100
  eval_every: 1000
  checkpoint_every: 1000

guards:
  out_of_memory: auto
  recovery: rollback
