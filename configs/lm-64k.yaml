# The model of lm-nsa.yaml on sequences of 65,536 bytes, where NSA is faster than dense attention.
# Give it your text with --set data.path=FILE.
task: language_model

data:
  path: data/corpus.txt
  tokenizer: bytes
  sequence_length: 65536

model:
  attention: nsa
  layers: 12
  width: 768
  heads: 12
  kv_heads: 2
  head_size: 64
  feed_forward: 2048
  rope_base: 500000

train:
  steps: 1000
  batch_size: 1
  activation_checkpointing: true
  lr: 1e-3
  warmup_steps: 100
  log_every: 10
  eval_every: 500
  checkpoint_every: 500

guards:
  out_of_memory: auto
  recovery: rollback
