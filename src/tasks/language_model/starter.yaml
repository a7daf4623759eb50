# A language model. As it stands, it trains for about a minute on a CPU, on synthetic stories:
#   keel train THIS_FILE
# The manual's configuration.md has every key, and --set key=value overrides one.
task: language_model

data:
  # path: corpus.jsonl       # Your text, JSON Lines or token shards; files or folders, one or a list.
  # validation_path: val.txt # Without it, the end of the data is held out.
  synthetic_documents: 4000  # Used while there is no path.
  tokenizer: bytes           # Or a Hugging Face tokenizer.json.
  sequence_length: 256
  separate_documents: false  # With true, the documents in one row do not see each other.

model:
  width: 64                  # On a GPU, try 768 with 12 layers, 12 heads and 2 key/value heads.
  layers: 2
  heads: 2
  kv_heads: 1
  attention: nsa             # full, window or nsa. NSA pays off on long sequences; only full can be exported.
  window: 32                 # For long sequences, take a window of 512, a span of 32, a stride of 16 and 16 blocks.
  nsa:
    span: 16                 # Tokens in a compressed key.
    stride: 8                # Tokens between compressed keys.
    selected: 3              # Blocks of 64 tokens that a query reads in full.

train:
  # init_from: runs/earlier  # Start from the weights of a run or a checkpoint.
  steps: 400
  batch_size: 4
  accumulation: 1            # Micro-batches in a step. Several GPUs share them.
  precision: auto            # bf16 on a GPU, fp32 on a CPU.
  lr: 6e-3                   # Lower for a larger model: about 1e-3 at a width of 768.
  warmup_steps: 30
  seed: 1
  log_every: 50
  eval_every: 200
  checkpoint_every: 200

guards:                      # stop, skip, warn or off; debugging.md says what each guard finds.
  non_finite_loss: stop
  loss_spike: warn
  out_of_memory: auto        # Splits a step that does not fit, at the same effective batch.
