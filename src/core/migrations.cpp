#include "core/migrations.hpp"

namespace keel {

void migrate(const Format& format, Json& file) {
  const std::string_view name = format.name;
  const bool is_first = file["version"] == 1;
  if (name == "keel-table" && is_first) {  // It held Tc alone.
    file["targets"] = Json::parse(R"([{"name": "tc", "unit": "K", "yes_no": false, "low": 0}])");
    file["conditions"] = Json::array();
    for (Json& row : file.at("rows")) row.at(2) = Json::array({row.at(2)});
  } else if (name == "keel-trained-rows" && is_first) {  // It held one table.
    file["tables"] = Json::array({Json(file)});
  } else if (name == "keel-crash") {
    file.emplace("rollbacks", Json::array());
  } else if (name == "keel-checkpoint" && !file.contains("loss_trend")) {
    const Json step = file.at("step");
    file.update(Json::parse(R"({"loss_settings": "", "restore_points": [], "rollbacks": [], "loss_trend":
        {"count": 0, "first": 0, "level": 0, "settled": 0, "best": 0, "noise": 0, "excess": 0}})"));
    file.update({{"healthy_step", step}, {"sane_rate_step", step}});
  }
  if (name == "keel-checkpoint" && is_first) file["shards"] = 1;
  file["version"] = format.version;
}

Strings former_defaults() {
  return {"model.nsa.choice=compressed",
          "data.declared_tokens=false",
          "data.categories=[]",
          "model.folds=0",
          "model.zero_stage=false",
          "model.tc_predictor.folds=0",
          "model.tc_predictor.zero_stage=false"};
}

Strings former_reading() {
  return {"data.bad_characters=replace", "data.deduplicate=false",   "data.literal=true",
          "data.one_calendar=true",      "forecast.calibrate=false", "forecast.final_share=0"};
}

void migrate(Config& config, const std::string& source) {
  Strings settings = former_defaults();
  const bool has_ensemble = Config(config).integer("model.tc_ensemble.members", 0, 0) > 0;
  for (const char* name : {"members", "layers", "width", "dropout"}) {
    const std::string key = concat("model.tc_ensemble.", name);
    if (const Config::Entry* entry = config.given(key); has_ensemble && entry != nullptr)
      settings.push_back(concat(key, "=", join(entry->values, "")));
    config.forget(key);
  }
  config.fall_back_on(settings, source);
}

}  // namespace keel
