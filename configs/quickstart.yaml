# A small formula VAE that trains in about two minutes on two CPU cores.
# Its data is synthetic: keel generates families of doped compounds, with made-up critical temperatures.
task: formula_vae

data:
  synthetic_rows: 12000

model:
  attention: window
  window: 8
  width: 64
  heads: 2
  layers: 2
  encoder_layers: 1
  feed_forward: 128
  latent: 48
  memory_tokens: 8
  max_elements: 5
  max_digits: 4
  max_tokens: 18

loss:
  kl: 0.01
  kl_warmup_steps: 300

scheduled_sampling:
  mode: exact
  schedule: linear
  final_ratio: 0.75
  delay_steps: 1000
  steps: 500

train:
  steps: 1800
  batch_size: 64
  eval_batch_size: 256
  lr: 4e-3
  warmup_steps: 60
  final_lr_share: 0.02
  weight_decay: 0.01
  log_every: 100
  eval_every: 600
  checkpoint_every: 600

guards:
  out_of_memory: auto
