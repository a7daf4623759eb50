# A dense model of 49M parameters that learns fast: Muon, QK-norm, branches that start at zero, and a long linear decay.
# It exports as a Qwen 3. Give it your text with --set data.path=FILE --set data.tokenizer=FOLDER/tokenizer.json.
task: language_model

data:
  path: data/corpus.txt
  tokenizer: bytes
  sequence_length: 2048

model:
  family: qwen3
  attention: full
  layers: 8
  width: 512
  heads: 4
  kv_heads: 1
  head_size: 128
  feed_forward: 1536
  tie_embeddings: true
  zero_branches: true

train:
  steps: 1000
  batch_size: 16
  optimizer: muon
  muon:
    adamw_lr_factor: 1.5
  lr: 3e-3
  schedule: wsd
  warmup_steps: 20
  cooldown_share: 0.5
  final_lr_share: 0

guards:
  out_of_memory: auto
  recovery: rollback
