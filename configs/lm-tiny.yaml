# A tiny byte-level language model with Native Sparse Attention, for the CPU.
# It trains on synthetic stories that keel generates; --set data.path=FILE uses your own text.
task: language_model

data:
  synthetic_documents: 4000
  sequence_length: 256
  validation_tokens: 8192

model:
  attention: nsa
  width: 64
  layers: 2
  heads: 2
  kv_heads: 1
  feed_forward: 192
  window: 32
  nsa:
    span: 16
    stride: 8
    selected: 3

train:
  steps: 400
  batch_size: 4
  lr: 6e-3
  warmup_steps: 30
  log_every: 50
  eval_every: 200
  checkpoint_every: 200

guards:
  out_of_memory: auto
