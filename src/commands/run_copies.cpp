#include "commands/run_copies.hpp"

#include "core/log.hpp"

namespace keel::commands {
namespace {

/// It alone has a checkpoint that knows of no data.
bool is_import(const run::RunFolder& run) {
  const fs::path first = run.checkpoint_folder(0);
  return fs::exists(first) &&
         run::read_checkpoint(first, run::CheckpointParts::progress).progress.data_fingerprint.empty();
}

/// Resolved paths are absolute, which tells them from words such as "bytes".
std::optional<fs::path> named_file(Config config, const std::string& key) {
  const std::vector<fs::path> named = config.paths(key);
  return named.size() == 1 && named[0].is_absolute() ? std::optional(named[0]) : std::nullopt;
}

}  // namespace

Strings copies_of_missing_files(const Settings& settings, const fs::path& run) {
  const Config config = Config::parse(settings.config.resolved_yaml(), "the resolved config");
  Strings overrides;
  for (const StoredFile& file : settings.spec->files) {
    const std::string& key = file.key.empty() ? file.backs_up : file.key;
    const fs::path copy = run / file.name;
    if (key.empty() || !fs::exists(copy)) continue;
    const std::optional<fs::path> named = named_file(config, key);
    if (!named || fs::exists(*named)) continue;
    log::info(key, ": ", named->string(), " does not exist; using the run's copy, ", copy.string());
    overrides.push_back(concat(key, "=", copy));  // A path prints in quotes.
  }
  return overrides;
}

void use_files_beside(Config& config, const fs::path& run) {
  const auto use = [&](const std::string& key, const fs::path& own) {
    const std::optional<fs::path> named = named_file(config, key);
    if (config.is_overridden(key) || !named || !fs::exists(own) || lies_in(*named, own)) return;
    log::info(key, ": using ", own.string(), ", which lies beside the config, in place of ", named->string());
    config.set({concat(key, "=", own)});
  };
  for (const StoredFile& file : read_task(config).files) {
    if (!file.key.empty()) use(file.key, run / file.name);
  }
  const run::RunFolder folder(run);
  const std::optional<fs::path> start = named_file(config, "train.init_from");
  if (start && start->filename() == folder.checkpoint_folder(0).filename() && is_import(folder))
    use("train.init_from", folder.checkpoint_folder(0));
}

}  // namespace keel::commands
