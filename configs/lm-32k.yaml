# A model of 16M parameters that finds facts 32,768 tokens back, with Native Sparse Attention.
# It is the second of two stages, on the corpus of scripts/source-corpus; docs/long-context.md has the recipe.
task: language_model

data:
  path: data/sources/train.jsonl
  validation_path: data/sources/val.jsonl
  tokenizer: data/sources/tokenizer.json
  sequence_length: 32768
  recall_facts: 64

model:
  attention: nsa
  layers: 4
  width: 512
  heads: 8
  kv_heads: 2
  head_size: 128
  feed_forward: 1024
  rope_base: 1e9
  window: 128
  tie_embeddings: true
  zero_branches: true

train:
  steps: 1500
  batch_size: 1
  optimizer: muon
  muon:
    adamw_lr_factor: 1.5
  lr: 4e-3
  schedule: wsd
  warmup_steps: 20
  cooldown_share: 0.4
  final_lr_share: 0
  log_every: 50
  eval_every: 0
  checkpoint_every: 0

guards:
  out_of_memory: auto
  recovery: rollback
