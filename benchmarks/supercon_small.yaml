# The VAE behind the figures for superconductors. It trains on a CPU.
task: formula_vae
data: {path: data/supercon.csv, random_share: 0.3}
model:
  attention: window
  window: 32
  width: 96
  heads: 3
  layers: 2
  encoder_layers: 1
  feed_forward: 192
  latent: 96
  memory_tokens: 8
  max_elements: 8
  max_digits: 6
  max_tokens: 31
  tc_predictor: {members: 2, layers: 3, input_dropout: 0.02, trim: 0.1, network_share: 0.3}
loss: {kl: 0.005, kl_warmup_steps: 300}
scheduled_sampling: {mode: 'off'}
train: {steps: 6000, batch_size: 64, eval_batch_size: 512, lr: 2.5e-3, warmup_steps: 100, final_lr_share: 0.01, log_every: 500, eval_every: 2000, checkpoint_every: 2000}
