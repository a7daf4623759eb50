# A forecaster of time series. As it stands, it trains for about a minute on a CPU, on synthetic series:
#   keel train THIS_FILE
# The manual's configuration.md has every key, and --set key=value overrides one.
task: forecaster

data:
  # path: sales.csv          # Your table: a column of times, and columns of numbers.
  # time_column: date        # By default keel finds it.
  # targets: [north, south]  # By default every column of numbers.
  # known: [price, holiday]  # Covariates whose next values you know.
  synthetic_rows: 4000       # Used while there is no path.
  val_size: 0.1              # The parts follow each other in time: training, validation, test.
  test_size: 0.2             # A share of the rows, or their number.

model:
  patch: 16                  # Rows that are predicted at once. A patch as long as your horizon gives the best intervals.
  context: 256               # Rows that a forecast looks back on: a few seasons.
  width: 32
  heads: 2
  layers: 3
  across_every: 3            # Every third layer attends across series, and the others along time.
  components: 2              # Of the mixture of Student's t distributions.
  dropout: 0.1

train:
  steps: 1500
  batch_size: 16
  lr: 3e-3
  warmup_steps: 50
  seed: 1
  log_every: 100
  eval_every: 50
  patience: 8                # Validations without a new best, after which the run stops.
  eval_batch_size: 128

guards:
  out_of_memory: auto        # Splits a step that does not fit, at the same effective batch.
