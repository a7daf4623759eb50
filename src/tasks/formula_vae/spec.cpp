#include "tasks/formula_vae/spec.hpp"

#include "chem/stored_table.hpp"
#include "core/resources.hpp"
#include "properties/scores.hpp"
#include "tasks/formula_vae/task.hpp"

namespace keel::tasks::vae {
namespace {

commands::TaskBuilder read_config(Config& config) {
  return [own = VaeConfig::read(config)](const Runtime& runtime, nn::Parameters parameters) {
    own.model.decoder.require_support(runtime.backend(), /*packed_documents=*/false);
    return std::make_unique<VaeTask>(own, std::move(parameters));
  };
}

// Synthetic formulas need about a dozen tokens.
commands::Trial trial(Config config, int64_t divisor) {
  const VaeModelConfig full = VaeModelConfig::read(config);
  const int64_t tokens = std::max(full.max_tokens / divisor, std::min<int64_t>(full.max_tokens, divisor > 4 ? 12 : 16));
  return {{"data.path=[]", "data.synthetic_rows=2000", concat("model.max_tokens=", tokens)},
          with_commas(tokens + 1) + " tokens"};
}

bool is_sampling(Config config, int64_t step) { return VaeConfig::read(config).sampling.forcing_ratio(step) < 1; }

}  // namespace
}  // namespace keel::tasks::vae

const keel::commands::TaskSpec& keel::tasks::formula_vae_spec() {
  static const commands::TaskSpec spec{
      .name = "formula_vae",
      .title = "a formula VAE",
      .read_config = vae::read_config,
      .files = {{.name = chem::kStoredTable, .backs_up = "data.path"}, {chem::kEarlierTable}, {chem::kLeftOutRows}},
      .source_keys = {"data.path", "data.encoding", "data.tc_column", "data.decimal"},
      .add_commands = vae::add_commands,
      .starter_config = resource("src/tasks/formula_vae/starter.yaml").value(),
      .test_metrics = properties::held_out_metrics,
      .report_data = vae::report_data,
      .report_script = resource("src/tasks/formula_vae/report.js").value(),
      .trial = vae::trial,
      .suspects = {{"scheduled sampling", "scheduled_sampling.mode=off", vae::is_sampling}},
      .known_crashes = vae::known_crashes(),
      .bench_suites = {{"vae", vae::bench_steps}},
      .gpu_config = "supercon",
      .cpu_config = "quickstart",
  };
  return spec;
}
