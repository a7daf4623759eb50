# A byte-level language model with Native Sparse Attention, for one GPU: 79M parameters, 2,048 bytes a sequence.
# Give it your text with --set data.path=FILE.
task: language_model

data:
  path: data/corpus.txt
  tokenizer: bytes
  sequence_length: 2048

model:
  attention: nsa
  layers: 12
  width: 768
  heads: 12
  kv_heads: 2
  head_size: 64
  feed_forward: 2048
  window: 512
  nsa:
    span: 32
    stride: 16
    block: 64
    selected: 16
    compression: mean
    gate: sigmoid

train:
  steps: 1000
  batch_size: 16
  lr: 1e-3
  warmup_steps: 100
  log_every: 50
  eval_every: 500
  checkpoint_every: 500

guards:
  out_of_memory: auto
  recovery: rollback
