#include "core/log.hpp"
#include "models/transformer/hf_generation.hpp"
#include "models/transformer/hf_import.hpp"

namespace keel::models {
namespace {

const Family& family_of(const HfJson& file) {
  Strings known;
  for (const Family* family : families()) {
    for (const Family::Architecture& one : family->architectures) {
      const Json own = Json::array({one.name});
      if (file.at("model_type") == one.model_type && file.at("architectures", own) == own) return *family;
      known.emplace_back(one.name);
    }
  }
  throw InputError(file.name(), ": keel imports the architectures ", join(known, ", "), ", and this is ",
                   file.has("architectures") ? file.at("architectures").dump() + " of " : "", "model_type ",
                   file.at("model_type"));
}

void note_what_is_left_out(const HfJson& file) {
  Strings dropouts;
  for (const char* key : {"attention_dropout", "attn_pdrop", "embd_pdrop", "resid_pdrop"}) {
    if (file.at(key, 0) != 0) dropouts.push_back(concat(key, " of ", file.at(key)));
  }
  if (!dropouts.empty())
    log::warning(file.name(), " has an ", join(dropouts, ", "), ", and keel fine-tunes without dropout");
  if (file.has("vision_config")) log::warning("only the language model is imported, without the vision model");
}

}  // namespace

HfModel HfModel::read(const fs::path& folder) {
  require(fs::is_directory(folder), folder.string(),
          " is not a folder; download the model, and name the folder that has its config.json");
  require(fs::exists(folder / "config.json") || !fs::exists(folder / "adapter_config.json"), folder.string(),
          " holds an adapter, not a model. Merge it into its base with PEFT's merge_and_unload, and import the result");
  require(fs::exists(folder / "config.json"), folder.string(), " is not a Hugging Face model: it has no config.json");
  std::vector files{HfJson(folder / "config.json")};
  if (fs::exists(folder / "generation_config.json")) files.emplace_back(folder / "generation_config.json");
  const HfJson& file = files.front();

  const Family& family = family_of(file);
  file.require_implemented({{"quantization_config/quant_method", nullptr}});
  Json keys = family.read_config(file);
  keys["family"] = family.name;
  keys["max_length"] = std::min<int64_t>(keys["max_length"].get<int64_t>(), kernels::kMaxSelectionLength);
  note_what_is_left_out(file);

  HfModel result{.folder = folder,
                 .model_type = file.at("model_type"),
                 .generation = read_generation_config(files.back(), files.size() > 1),
                 .table_rows = keys["vocabulary"],
                 .max_length = keys["max_length"]};
  for (const HfJson& source : files) {
    for (const std::string key : {"bos_token", "eos_token", "pad_token"}) {
      const std::vector<int64_t> ids = source.ids(key + "_id");
      for (const int64_t id : ids) result.special_ids.push_back({concat(key, "_id in ", source.name()), id});
      if (ids.empty()) continue;
      if (key == "eos_token") {
        keys["stop_tokens"] = ids;
      } else {
        keys.emplace(key, ids.front());
      }
    }
  }
  for (const auto& item : keys.items()) result.settings.push_back(concat("model.", item.key(), "=", item.value()));
  return result;
}

void HfModel::require_special_ids_within(int64_t rows) const {
  std::vector<std::string> outside;
  for (const auto& [place, id] : special_ids) {
    if (id < 0 || id >= rows) outside.push_back(concat(place, " is ", id));
  }
  require(outside.empty(), "special ids lie outside the embedding table, whose rows are 0 to ", rows - 1, ": ",
          join(outside, "; "), ". Correct them or set them to null, or give a tokenizer that has these tokens");
}

}  // namespace keel::models
