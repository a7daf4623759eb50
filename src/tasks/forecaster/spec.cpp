#include "tasks/forecaster/spec.hpp"

#include "core/characters.hpp"
#include "core/resources.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {
namespace {

commands::TaskBuilder read_config(Config& config) {
  return [own = ForecasterConfig::read(config)](const Runtime& runtime, nn::Parameters parameters) {
    const auto require_sizes = [&](const nn::BlockShape& shape, int64_t head_size) {
      if (runtime.backend() == ops::Backend::reference) return;
      ops::require_kernel_width("model.width", shape.width, true);
      ops::require_kernel_width("half of a head's size", head_size / 2, false);
      ops::require_kernel_width("model.feed_forward", shape.hidden, false);
    };
    if (own.chronos) {
      require_sizes(own.chronos->shape, own.chronos->head_size);
    } else {
      for (const forecasting::BlocksConfig& blocks :
           own.toto ? std::vector{own.toto->blocks} : std::vector{own.kronos->predictor, own.kronos->decoder})
        require_sizes(blocks.shape, blocks.shape.width / blocks.heads);
    }
    parameters.use_lora(own.lora, runtime.precision());
    return std::make_unique<ForecasterTask>(own, std::move(parameters));
  };
}

void require_same_family(Config config, Config origin) {
  config.check(lower_case(config.text("model.family", "toto")) == lower_case(origin.text("model.family", "toto")),
               "model.family", "these weights are of another family");
}

commands::Trial trial(Config config, int64_t divisor) {
  const ForecasterConfig own = ForecasterConfig::read(config);
  require(!own.kronos, "keel does not train Kronos, so there are no steps to try");
  const auto [patch, whole] =
      own.toto ? std::pair(own.toto->patch, own.toto->context) : std::pair(own.chronos->patch, own.chronos->context);
  const int64_t context = std::max<int64_t>(whole / patch / divisor, 1) * patch;
  return {
      {"data.path=[]", "data.rows=0", "data.val_size=0.1", "data.test_size=0",
       concat("data.synthetic_rows=", std::min(4 * (context + (own.toto ? patch : own.data.horizon)), table::kMaxRows)),
       concat("model.context=", context)},
      with_commas(context) + " time steps"};
}

}  // namespace
}  // namespace keel::tasks::forecast

const keel::commands::TaskSpec& keel::tasks::forecaster_spec() {
  static const commands::TaskSpec spec{
      .name = "forecaster",
      .title = "a forecaster",
      .read_config = forecast::read_config,
      .files = {{forecast::kTrainedRows}, {forecast::kSyntheticTable}, {forecast::kFinalWeights}},
      .source_keys = {"data.path", "data.encoding", "data.decimal"},
      .check_model = forecast::require_same_family,
      .after_training = forecast::write_final_weights,
      .add_commands = forecast::add_commands,
      .import_model = forecast::import_model,
      .starter_config = resource("src/tasks/forecaster/starter.yaml").value(),
      .report_data = forecast::report_data,
      .report_script = resource("src/tasks/forecaster/report.js").value(),
      .trial = forecast::trial,
      .bench_suites = {{"forecast", forecast::bench_forecasts}},
  };
  return spec;
}
