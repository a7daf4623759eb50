#include "commands/starting_weights.hpp"

#include "core/log.hpp"
#include "nn/weight.hpp"

namespace keel::commands {
namespace {

/// Weights of the right shape may still have been made for other inputs, or for another RoPE base.
void compare_with_origin(const Settings& now, const fs::path& run) {
  const Settings origin(stored_config(run, {}));
  now.config.check(now.spec == origin.spec, "train.init_from", concat("that is ", origin.spec->title));
  if (now.spec->check_init_from != nullptr) now.spec->check_init_from(now.config, origin.config);
  if (now.spec->check_model != nullptr) now.spec->check_model(now.config, origin.config);
  const std::map<std::string, std::string> before(origin.config.resolved().begin(), origin.config.resolved().end());
  for (const auto& [key, value] : now.config.resolved()) {
    if (key == "lora.targets" && before.at("lora.rank") != "0")
      now.config.check(before.at(key) == value, key, concat("the adapters of train.init_from have ", before.at(key)));
    if ((key.starts_with("model.") || (key == "lora.alpha" && before.at("lora.rank") != "0")) &&
        before.at(key) != value)
      log::warning(key, " is ", value, ", but was ", before.at(key), " for the weights of train.init_from");
  }
}

struct Origin {
  StartingWeights weights;
  run::TrainState last;  ///< Of the adapters if there are any, and else of the whole.
  fs::path run;          ///< Empty if it is not at hand.
};

Origin named_origin(const Settings& settings) {
  const fs::path& source = settings.train.init_from;
  const bool is_run = run::RunFolder::is_run(source);
  settings.config.check(is_run || fs::exists(source / "state.json"), "train.init_from",
                        concat(source.string(), " is neither a run nor a checkpoint"));
  Origin origin{.last = is_run ? run::RunFolder(source).model(checkpoint_of_task(run::RunFolder(source), "best"))
                               : run::read_checkpoint(source, run::CheckpointParts::model),
                .run = run_of_weights(source)};
  const fs::path checkpoint = is_run ? run::RunFolder(source).checkpoint_folder(origin.last.progress.step) : source;
  const bool holds_adapters = !origin.run.empty() && fs::exists(origin.run / run::kBaseFolder);
  origin.weights =
      holds_adapters ? StartingWeights{origin.run / run::kBaseFolder, checkpoint} : StartingWeights{checkpoint};
  return origin;
}

StartingWeights kept_weights(const fs::path& run) {
  std::vector<fs::path> kept{run / run::kBaseFolder, run / run::kInitialFolder};
  std::erase_if(kept, [&](const fs::path& folder) { return run.empty() || !fs::exists(folder); });
  kept.resize(2);
  return {kept[0], kept[1]};
}

Origin find_origin(const Settings& settings, const fs::path& earlier_run) {
  const StartingWeights kept = kept_weights(earlier_run);
  std::string loss = "holds other weights by now";
  try {
    Origin named = named_origin(settings);
    const auto is_kept = [](const fs::path& found, const fs::path& own) {
      return own.empty() || run::model_checksum(found) == run::model_checksum(own);
    };
    if (kept.whole.empty() ||
        (is_kept(named.weights.whole, kept.whole) && is_kept(named.weights.adapters, kept.adapters)))
      return named;
  } catch (const InputError&) {
    if (kept.whole.empty()) throw;
    loss = "can no longer be read";
  }
  log::info("train.init_from: ", settings.train.init_from.string(), " ", loss, "; using those that ",
            earlier_run.string(), " has kept");
  compare_with_origin(settings, earlier_run);
  return {kept, run::read_checkpoint(kept.adapters.empty() ? kept.whole : kept.adapters, run::CheckpointParts::model)};
}

}  // namespace

fs::path run_of_weights(const fs::path& init_from) {
  if (init_from.empty() || run::RunFolder::is_run(init_from)) return init_from;
  const fs::path above = absolute_folder(init_from).parent_path().parent_path();
  return run::RunFolder::is_run(above) ? above : fs::path();
}

StartingWeights set_starting_weights(const Job& job, const fs::path& earlier_run) {
  const Config& config = job.settings.config;
  const nn::Parameters& parameters = job.task->parameters();
  const bool adapts = parameters.lora().rank > 0;
  if (job.settings.train.init_from.empty()) {
    config.check(!adapts, "lora.rank", "LoRA adapts a trained model; name one with train.init_from");
    parameters.initialize(parameters.all());
    job.task->fit_statistics();
    return {};
  }

  // The checksum of large weights takes longer than loading them, so the two run side by side.
  std::future<Origin> checked = std::async(std::launch::async, find_origin, std::cref(job.settings), earlier_run);
  const bool is_loaded =
      !parameters.lora().base_in_nf4 &&
      load_unchecked(job.settings.train.init_from, adapts ? parameters.base() : parameters.state_dict());
  const Origin origin = checked.get();
  const auto& [whole, adapters] = origin.weights;
  if (!origin.run.empty()) compare_with_origin(job.settings, origin.run);
  config.check(adapts || adapters.empty(), "train.init_from",
               "that holds LoRA's adapters. To go on with them, set the same lora.rank. To train all weights, merge "
               "them with keel export, and import the result");
  const std::string source = adapters.empty() ? whole : adapters;
  log::info("starting from the weights of ", source);
  const bool is_current = is_loaded && adapters.empty() && whole == job.settings.train.init_from;
  if (adapts && adapters.empty()) {
    if (!is_current) parameters.load_base(origin.last.model, source);
    job.task->train_tokens({});  // They are added again, with the base's rows.
    parameters.initialize(parameters.trainable());
  } else {
    if (!is_current) nn::load_state_dict(parameters.state_dict(), origin.last.model, source);
    if (adapts) job.load_base(whole.parent_path());
  }
  job.task->start_from(origin.run.empty() ? std::nullopt : std::optional(origin.run));
  return origin.weights;
}

void keep_starting_weights(const Job& job, const StartingWeights& weights, const fs::path& run) {
  const auto keep = [&](const fs::path& checkpoint, const char* name) {
    if (checkpoint.empty()) {
      fs::remove_all(run / name);
    } else if (!lies_in(checkpoint, run / name)) {
      run::link_model(checkpoint, run / name);
    }
  };
  if (weights.whole.empty()) return;
  const bool adapts = job.task->parameters().lora().rank > 0;
  if (adapts) keep(weights.whole, run::kBaseFolder);
  keep(adapts ? weights.adapters : weights.whole, run::kInitialFolder);
}

void load_kept_weights(const nn::Parameters& parameters, const fs::path& run) {
  const auto [whole, adapters] = kept_weights(run);
  if (whole.empty()) return;
  const nn::LazyTensors stored = run::read_checkpoint(whole, run::CheckpointParts::model).model;
  if (parameters.lora().rank == 0) return nn::load_state_dict(parameters.state_dict(), stored, whole);
  parameters.initialize(parameters.trainable());
  for (const nn::Parameter& table : parameters.all()) {
    if (!table.weight || !table.weight->trained_rows()) continue;
    const auto& [ids, values] = *table.weight->trained_rows();
    values.detach().copy_(stored.at(table.name).read().index_select(0, ids.cpu()));
  }
  if (adapters.empty()) return;
  const nn::TensorMap targets = parameters.state_dict();
  // The run may train more rows of tokens than it started with.
  for (const auto& [name, tensor] : run::read_checkpoint(adapters, run::CheckpointParts::model).model)
    targets.at(name).detach().slice(0, 0, tensor.shape[0]).copy_(tensor.read());
}

void add_trained_tokens(Job& job, train::Training& training) {
  if (job.task->parameters().lora().rank == 0) return;
  distributed::Message own;
  if (training.group->is_first()) own = training.start ? job.task->trained_tokens() : job.task->tokens_to_train();
  const std::vector<int64_t> tokens = training.group->all_gather(own)[0];
  job.task->train_tokens(tokens);
  Strings ids;
  for (const int64_t id : tokens) ids.push_back(std::to_string(id));
  if (!ids.empty()) job.settings.config.resolve_as(kTrainedTokens, ids);
  training.config_yaml = job.settings.config.resolved_yaml();
}

}  // namespace keel::commands
