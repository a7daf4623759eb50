#include "run/progress.hpp"

namespace keel::run {
namespace {

int64_t step_in(const Json& value, const std::string& source) {
  require(value.is_number_integer() && value >= 0 && value <= INT32_MAX, source, " has the step ",
          json_text(value, -1));
  return value;
}

constexpr std::array kTrendFields{
    std::pair{"first", &guards::LossTrend::first},     std::pair{"level", &guards::LossTrend::level},
    std::pair{"settled", &guards::LossTrend::settled}, std::pair{"best", &guards::LossTrend::best},
    std::pair{"noise", &guards::LossTrend::noise},     std::pair{"excess", &guards::LossTrend::excess}};

constexpr std::array kRollbackSteps{
    std::pair{"failed_step", &Rollback::failed_step}, std::pair{"to_step", &Rollback::to_step},
    std::pair{"skip_after", &Rollback::skip_after}, std::pair{"skipped", &Rollback::skipped},
    std::pair{"warmup_steps", &Rollback::warmup_steps}};

}  // namespace

Json to_json(const Rollbacks& rollbacks) {
  Json list = Json::array();
  for (const Rollback& rollback : rollbacks) {
    list.push_back(Json::object());
    for (const auto& [name, field] : kRollbackSteps) list.back()[name] = rollback.*field;
    list.back().update(
        {{"lr_factor", rollback.lr_factor}, {"resets_schedule", rollback.resets_schedule}, {"lr", rollback.lr}});
  }
  return list;
}

Rollbacks rollbacks_from_json(const Json& json, const std::string& source) {
  return reading_fields(source, [&] {
    Rollbacks rollbacks;
    for (const Json& entry : json) {
      Rollback rollback{.lr_factor = entry.at("lr_factor"),
                        .resets_schedule = entry.at("resets_schedule"),
                        .lr = entry.value("lr", 0.0)};
      require(rollback.lr_factor > 0 && rollback.lr_factor <= 1, source, " has the lr_factor ", rollback.lr_factor);
      for (const auto& [name, field] : kRollbackSteps) rollback.*field = step_in(entry.at(name), source);
      rollbacks.push_back(rollback);
    }
    return rollbacks;
  });
}

Json to_json(const Progress& progress) {
  Json trend = {{"count", progress.trend.count}};
  for (const auto& [name, field] : kTrendFields) trend[name] = progress.trend.*field;
  return {{"step", progress.step},
          {"skipped_steps", progress.skipped_steps},
          {"best_step", progress.best_step},
          {"best_loss", progress.best_loss},
          {"data_fingerprint", progress.data_fingerprint},
          {"loss_settings", progress.loss_settings},
          {"loss_trend", trend},
          {"healthy_step", progress.healthy_step},
          {"sane_rate_step", progress.sane_rate_step},
          {"restore_points", progress.restore_points},
          {"rollbacks", to_json(progress.rollbacks)},
          {"start_loss", progress.start_loss ? Json(*progress.start_loss) : Json()}};
}

Progress progress_from_json(const Json& json, const std::string& source) {
  return reading_fields(source, [&] {
    Progress progress{step_in(json.at("step"), source), json.at("skipped_steps"), json.at("best_step"),
                      json.at("best_loss"), json.at("data_fingerprint")};
    progress.loss_settings = json.at("loss_settings");
    progress.trend.count = step_in(json.at("loss_trend").at("count"), source);
    for (const auto& [name, field] : kTrendFields) progress.trend.*field = json.at("loss_trend").at(name);
    progress.healthy_step = step_in(json.at("healthy_step"), source);
    progress.sane_rate_step = step_in(json.at("sane_rate_step"), source);
    for (const Json& step : json.at("restore_points")) progress.restore_points.push_back(step_in(step, source));
    progress.rollbacks = rollbacks_from_json(json.at("rollbacks"), source);
    if (const Json loss = json.value("start_loss", Json()); !loss.is_null()) progress.start_loss = loss.get<double>();
    return progress;
  });
}

}  // namespace keel::run
