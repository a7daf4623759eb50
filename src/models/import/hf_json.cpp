#include "models/import/hf_json.hpp"

#include "data/text/whole_file.hpp"

namespace keel::models {
namespace {

std::string dotted(std::string key) {
  std::ranges::replace(key, '/', '.');
  return key;
}

}  // namespace

HfJson::HfJson(const fs::path& file)
    : name_(file.string()), root_(parse_json(text::read_whole_text(file, text::kSettingsLimit), name_)) {
  require(root_.is_object(), name_, " is no JSON object");
  const Json inner = at("text_config", Json::object());
  if (!inner.is_object()) refuse("text_config", "an object");
  for (const auto& item : inner.items()) {
    if (item.key() != "model_type" && item.key() != "architectures" && !item.value().is_null())
      root_[item.key()] = item.value();
  }
}

HfJson HfJson::with_defaults(const Json& defaults) const {
  HfJson result = *this;
  for (const auto& item : defaults.items()) result.root_.emplace(item.key(), Json(item.value()));
  return result;
}

Json HfJson::at(const std::string& key, const Json& fallback) const {
  const Json::json_pointer pointer("/" + key);
  return root_.contains(pointer) && !root_[pointer].is_null() ? root_[pointer] : fallback;
}

void HfJson::refuse(const std::string& key, const char* expected) const {
  throw InputError(name_, ": ", dotted(key), " must be ", expected, ", but is ", has(key) ? at(key).dump() : "missing");
}

int64_t HfJson::size(const std::string& key, const Json& fallback) const {
  const Json value = at(key, fallback);
  if (!value.is_number_integer() || value <= 0 || value > INT32_MAX) refuse(key, "a whole number above 0");
  return value;
}

double HfJson::number(const std::string& key, const Json& fallback) const {
  const Json value = at(key, fallback);
  if (!value.is_number() || value <= 0) refuse(key, "a number above 0");
  return value;
}

bool HfJson::flag(const std::string& key, bool fallback) const {
  const Json value = at(key, fallback);
  if (!value.is_boolean()) refuse(key, "true or false");
  return value;
}

std::vector<int64_t> HfJson::ids(const std::string& key) const {
  std::vector<int64_t> found;
  for (const Json& id : at(key)) {
    if (!id.is_number_integer()) refuse(key, "a token id or a list of them");
    found.push_back(id);
  }
  return found;
}

void HfJson::require_implemented(const Json& implemented) const {
  Strings others;
  for (const auto& item : implemented.items()) {
    const Json found = at(item.key());
    Strings known;
    for (const Json& value : item.value()) known.push_back(value.dump());
    if (found.is_null() || std::find(item.value().begin(), item.value().end(), found) != item.value().end()) continue;
    others.push_back(
        concat(dotted(item.key()), " is ", found, " (keel has ", known.empty() ? "none" : join(known, ", "), ")"));
  }
  require(others.empty(), name_, " asks for what keel does not implement: ", join(others, "; "));
}

}  // namespace keel::models
