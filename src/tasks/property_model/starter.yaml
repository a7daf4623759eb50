# A model of materials' properties. As it stands, it trains for under a minute on a CPU, on synthetic formulas:
#   keel train THIS_FILE
# The manual's configuration.md has every key, and --set key=value overrides one.
task: property_model

data:
  # path: materials.csv      # Your table: a column of formulas, or one per element.
  # targets: [gap, is_metal] # The columns to predict: numbers, yes and no, or words. Cells may be empty.
  # conditions: [pressure]   # Columns that are inputs beside the composition.
  synthetic_rows: 2000       # Used while there is no path.
  val_share: 0.05            # These rows give the validation's figures, and are learned too.
  # test_share: 0.1          # These are never learned. keel cv measures the model without them.

model:
  trees: 200                 # They need scikit-learn, while training only.
  members: 4                 # Networks. On a GPU, try 16.

train:
  steps: 1500
  max_epochs: 200            # So a small table takes seconds.
  batch_size: 128
  eval_batch_size: 1024
  lr: 3e-3
  warmup_steps: 50
  final_lr_share: 0.01
  eval_every: 0              # So few rows are held out that they would pick the best checkpoint by chance.

guards:
  out_of_memory: auto        # Splits a step that does not fit, at the same effective batch.
