#include "cli/commands.hpp"

namespace keel::cli {
namespace {

void train_options(CLI::App& sub, tools::TrainCommand& c) {
  sub.add_option("CONFIG", c.config, "A YAML config")->required();
  sub.add_option("--out", c.out, "The run's folder; by default a new one under runs/");
  add_overrides(sub, c.overrides);
  add_table_options(sub, c.overrides);
  CLI::Option* resume = sub.add_flag("--resume", c.resume, "Go on from the run's last checkpoint");
  sub.add_flag("--overwrite", c.overwrite, "Replace the run that is in the folder")->excludes(resume);
  sub.add_option("--stop-after", c.stop_after, "Checkpoint and stop after this step, leaving the schedules as they are")
      ->check(at_least(1));
  sub.add_flag("--profile", c.profile, "Trace five steps into the run's profile.json, for Perfetto");
  sub.add_option("--profile-step", c.profile_step, "Trace from this step on; by default after three to warm up")
      ->check(at_least(1));
  sub.add_option("--inject", c.injections, "Plant a fault; FAULT@STEP+ makes it last")
      ->type_name("FAULT@STEP")
      ->allow_extra_args(false);
}

}  // namespace

void add_training_commands(CommandLine& line) {
  line.add("train", "Train a model", "keel train configs/quickstart.yaml --out runs/first --set train.lr=1e-3",
           train_options);
}

}  // namespace keel::cli
