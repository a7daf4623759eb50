# A small byte-level model that learns to find facts 32,768 bytes back, with Native Sparse Attention.
# Give it your text with --set data.path=FILE. docs/long-context.md has the recipe.
task: language_model

data:
  path: data/corpus.txt
  tokenizer: bytes
  sequence_length: 32768
  recall_facts: 128

model:
  attention: nsa
  layers: 6
  width: 512
  heads: 8
  kv_heads: 2
  head_size: 64
  feed_forward: 1024
  rope_base: 1e9
  zero_branches: true

train:
  steps: 1500
  batch_size: 1
  precision: bf16
  optimizer: muon
  muon:
    adamw_lr_factor: 2
  lr: 2e-3
  schedule: wsd
  warmup_steps: 20
  cooldown_share: 0.4
  final_lr_share: 0
  log_every: 50
  eval_every: 0
  checkpoint_every: 0

guards:
  recovery: rollback
