#include "chem/stored_table.hpp"
#include "core/resources.hpp"
#include "properties/error_figures.hpp"
#include "properties/scores.hpp"
#include "tasks/property_model/task.hpp"

namespace keel::tasks {
namespace property {
namespace {

constexpr int64_t kUsualMembers = 4;

commands::TaskBuilder read_config(Config& config) {
  const properties::TableSource data =
      properties::TableSource::read(config, chem::TableOptions::read_properties(config));
  const models::PredictorConfig model = models::PredictorConfig::read(config, "model.", kUsualMembers);
  return [=](const Runtime& /*runtime*/, nn::Parameters parameters) {
    return std::make_unique<PropertyTask>(data, model, std::move(parameters));
  };
}

commands::Trial trial(Config /*config*/, int64_t /*divisor*/) {  // NOLINT(performance-unnecessary-value-param)
  return {{"data.path=[]", "data.synthetic_rows=500", "data.test_fold=''"}, "one composition"};
}

Json target_figures(const commands::TrainedModel& trained, chem::Split split) {
  const properties::TrainedPredictor run(trained);
  require(std::ranges::count(run.table.rows, split, &chem::Row::split) > 0, "the data has no ", chem::split_name(split),
          " part");
  Json targets = Json::array();
  for (const chem::Target& target : run.table.targets) {
    targets.push_back({{"name", target.name},
                       {"unit", target.unit},
                       {"yes_no", target.is_yes_no},
                       {"predictions", properties::error_points(run, targets.size(), split)}});
  }
  return {{"targets", targets}};
}

Json report_data(const fs::path& run, const std::string& split, const RuntimeOptions& options) {
  return {{"properties", properties::figures_or_problem(run, split, options, target_figures)}};
}

}  // namespace
}  // namespace property

const commands::TaskSpec& property_model_spec() {  // NOLINT(misc-use-internal-linkage): the registry declares it.
  static const commands::TaskSpec spec{
      .name = "property_model",
      .title = "a property model",
      .read_config = property::read_config,
      .complete_config = properties::TableSource::add_categories,
      .files = {{.name = chem::kStoredTable, .backs_up = "data.path"}, {chem::kEarlierTable}, {chem::kLeftOutRows}},
      .source_keys = {"data.path", "data.encoding", "data.decimal"},
      // The loss is that of the networks alone, on a few rows.
      .last_is_best = true,
      .starter_config = resource("src/tasks/property_model/starter.yaml").value(),
      .test_metrics = properties::held_out_metrics,
      .report_data = property::report_data,
      .report_script = resource("src/tasks/property_model/report.js").value(),
      .trial = property::trial,
  };
  return spec;
}

}  // namespace keel::tasks
