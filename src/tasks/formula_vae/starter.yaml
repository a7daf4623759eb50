# A VAE for chemical formulas. As it stands, it trains for a few minutes on a CPU, on synthetic formulas:
#   keel train THIS_FILE
# The manual's configuration.md has every key, and --set key=value overrides one.
task: formula_vae

data:
  # path: formulas.csv       # Your table: a column of formulas and, if you have it, one of Tc in kelvin.
  synthetic_rows: 12000      # Used while there is no path.
  random_share: 0            # Of each batch: random formulas to learn reconstruction on. Try 0.5 on a real table.
  rare_share: 0              # Of those: unusually long ones. Try 0.25.

model:
  width: 64                  # On a GPU, try 256 with 4 heads, 4 layers, 3 encoder layers and a latent of 128.
  heads: 2
  layers: 2
  encoder_layers: 1
  latent: 48
  memory_tokens: 8           # What the decoder sees of the latent.
  attention: window          # full, window or nsa
  window: 8
  max_elements: 10           # Rows past these three limits are left out, and listed in the run's left_out.csv.
  max_digits: 8
  max_tokens: 47
  tc_predictor:
    members: 0               # Networks that, with trees, predict Tc better than the latent does. Try 16 on a GPU.

loss:
  tc: 5                      # Each loss has a weight.
  kl: 0.01                   # Higher gives better samples and worse reconstructions.
  kl_warmup_steps: 300

scheduled_sampling:          # The decoder is fed more and more of its own tokens.
  mode: exact                # exact, two_pass or off
  delay_steps: 1000
  steps: 500
  final_ratio: 0.75          # The share of true tokens in the end.

train:
  steps: 1800
  batch_size: 64
  precision: auto            # bf16 on a GPU, fp32 on a CPU.
  lr: 4e-3
  warmup_steps: 60
  weight_decay: 0.01
  seed: 1
  log_every: 100
  eval_every: 600
  eval_batch_size: 256
  checkpoint_every: 600

guards:                      # stop, skip, warn or off; debugging.md says what each guard finds.
  non_finite_loss: stop
  loss_spike: warn
  out_of_memory: auto        # Splits a step that does not fit, at the same effective batch.
