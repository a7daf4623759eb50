#include "tasks/forecaster/spec.hpp"

#include "core/resources.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {
namespace {

commands::TaskBuilder read_config(Config& config) {
  return [own = ForecasterConfig::read(config)](const Runtime& runtime, nn::Parameters parameters) {
    if (runtime.backend() != ops::Backend::reference) {
      for (const forecasting::BlocksConfig& blocks :
           own.toto ? std::vector{own.toto->blocks} : std::vector{own.kronos->predictor, own.kronos->decoder}) {
        ops::require_kernel_width("model.width", blocks.shape.width, true);
        ops::require_kernel_width("half of model.width / model.heads", blocks.shape.width / blocks.heads / 2, false);
        ops::require_kernel_width("model.feed_forward", blocks.shape.hidden, false);
      }
    }
    return std::make_unique<ForecasterTask>(own, std::move(parameters));
  };
}

void require_same_family(Config config, Config origin) {
  config.check(ForecasterConfig::read(config).toto.has_value() == ForecasterConfig::read(origin).toto.has_value(),
               "model.family", "these weights are of the other family");
}

commands::Trial trial(Config config, int64_t divisor) {
  const std::optional<forecasting::TotoConfig> model = ForecasterConfig::read(config).toto;
  require(model.has_value(), "keel does not train Kronos, so there are no steps to try");
  const int64_t context = std::max<int64_t>(model->context / model->patch / divisor, 1) * model->patch;
  return {{"data.path=[]", "data.rows=0", "data.val_size=0.1", "data.test_size=0",
           concat("data.synthetic_rows=", std::min(4 * (context + model->patch), table::kMaxRows)),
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
      .files = {{forecast::kTrainedRows}, {forecast::kSyntheticTable}},
      .source_keys = {"data.path", "data.encoding", "data.decimal"},
      .check_model = forecast::require_same_family,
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
