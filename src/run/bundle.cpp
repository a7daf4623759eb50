#include "run/bundle.hpp"

#include "core/json.hpp"
#include "nn/safetensors.hpp"

namespace keel::run {
namespace {

constexpr Format kBundleFormat{"keel-crash", 1};
constexpr size_t kRecentLines = 100;
constexpr uintmax_t kMaxReportBytes = 1 << 20;

Json report_json(const CrashReport& report) {
  const Failure& failure = report.failure;
  Json options = {{"device", report.options.device},
                  {"backend", report.options.backend},
                  {"memory_limit", report.options.memory_limit}};
  for (const Switch& option : switches()) options[option.flag + 2] = report.options.*option.value;
  Json environment = Json::object();
  for (const auto& [name, value] : report.environment) environment[name] = value;
  Json json = kBundleFormat.header();
  json.update({{"guard", failure.guard},
               {"step", failure.step},
               {"message", failure.message},
               {"phase", stage_name(failure.stage)},
               {"exit_code", failure.code},
               {"also", failure.also},
               {"state_step", report.state_step},
               {"has_checkpoint", report.has_checkpoint},
               {"micro_batch_rows", report.micro_batch_rows},
               {"options", options},
               {"rollbacks", to_json(report.rollbacks)},
               {"injections", report.injections},
               {"environment", environment}});
  if (failure.rank) json["rank"] = *failure.rank;
  return json;
}

std::string recent_lines(const fs::path& file) {
  const std::string text = fs::exists(file) ? read_file(file) : "";
  size_t start = text.size();
  for (size_t lines = 0; start > 0 && (text[start - 1] != '\n' || lines++ < kRecentLines);) --start;
  return text.substr(start);
}

}  // namespace

CrashReport CrashReport::read(const fs::path& bundle) {
  const fs::path file = bundle / "report.json";
  require(fs::is_regular_file(file), bundle.string(),
          " is not a crash bundle: it has no report.json. Name a folder such as RUN/crashes/step-12");
  require(fs::file_size(file) <= kMaxReportBytes, file.string(), " is larger than 1 MiB, which no report is");
  const Json json = kBundleFormat.parse(read_file(file), file.string());
  return reading_fields(file.string(), [&] {
    const auto count = [&](const char* name, int64_t least) {
      const Json& value = json.at(name);
      require(value.is_number_integer() && value >= least && value <= INT32_MAX, file.string(), ": ", name,
              " must be a whole number from ", least);
      return value.get<int64_t>();
    };
    CrashReport report{
        .failure = {.guard = json.at("guard"),
                    .message = json.at("message"),
                    .step = count("step", 0),
                    .stage = stage_named(json.at("phase").get<std::string>())},
        .state_step = count("state_step", 0),
        .has_checkpoint = json.at("has_checkpoint"),
        .micro_batch_rows = count("micro_batch_rows", 1),
        .rollbacks = rollbacks_from_json(json.at("rollbacks"), file.string()),
        .injections = json.at("injections").get<std::vector<std::string>>(),
    };
    const Json& options = json.at("options");
    report.options = {
        .device = options.at("device"), .backend = options.at("backend"), .memory_limit = options.at("memory_limit")};
    for (const Switch& option : switches()) report.options.*option.value = options.value(option.flag + 2, false);
    for (const auto& item : json.at("environment").items())
      report.environment.emplace_back(item.key(), item.value().get<std::string>());
    return report;
  });
}

void write_bundle(const fs::path& bundle, const CrashReport& report, const CrashEvidence& evidence) {
  make_folders(bundle.parent_path());
  StagedPath staged(bundle);
  const fs::path& folder = staged.path();
  make_folders(folder);
  write_file(folder / "report.json", json_text(report_json(report)));
  write_file(folder / "config.yaml", evidence.config_yaml);
  if (!evidence.batch.empty()) {
    write_file(folder / "batch.safetensors", nn::to_safetensors(evidence.batch));
    write_file(folder / "rows.txt", join(evidence.rows, "\n") + "\n");
  }
  for (const char* log : {"metrics.jsonl", "events.jsonl"}) write_file(folder / log, recent_lines(evidence.run / log));
  for (const std::string& name : evidence.task_files) {
    if (fs::exists(evidence.run / name)) link_or_copy(evidence.run / name, folder / name);
  }
  if (evidence.state) {
    write_checkpoint(folder / "checkpoint", *evidence.state);
  } else if (!evidence.checkpoint.empty()) {
    link_or_copy(evidence.checkpoint, folder / "checkpoint");
  }
  staged.commit();
}

}  // namespace keel::run
