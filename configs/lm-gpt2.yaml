# A language model with GPT-2's vocabulary and Native Sparse Attention, for one GPU.
# It needs tokenizer.json from https://huggingface.co/openai-community/gpt2, and text such as FineWeb-Edu:
# JSON Lines, or shards from keel tokenize, nanoGPT or llm.c.
task: language_model

data:
  path: data/corpus
  tokenizer: data/gpt2/tokenizer.json
  sequence_length: 2048
  separate_documents: true
  max_documents: 128

model:
  attention: nsa
  layers: 12
  width: 768
  heads: 12
  kv_heads: 2
  head_size: 64
  feed_forward: 2304
  vocabulary: 50304
  tie_embeddings: true

train:
  steps: 10000
  batch_size: 16
  accumulation: 8
  lr: 1e-3
  warmup_steps: 500
  log_every: 10
  eval_every: 500
  checkpoint_every: 500

guards:
  document_limit: stop
  out_of_memory: auto
  recovery: rollback
