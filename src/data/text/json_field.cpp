#include "data/text/json_field.hpp"

#include <utility>

#include "data/text/whole_file.hpp"

namespace keel::text {

nlohmann::json read_json_file(const fs::path& path) {
  const std::string name = path.string();
  const std::string text = read_whole_text(path, kTokenizerLimit);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    throw InputError(name, " is not valid JSON: ", message.substr(message.find(' ') + 1, 200));
  }
}

JsonField::JsonField(const nlohmann::json& value, std::string file, std::string key)
    : value_(&value), file_(std::move(file)), key_(std::move(key)) {}

JsonField JsonField::operator[](const std::string& key) const {
  static const nlohmann::json kAbsent;
  const auto found = value_->find(key);
  return {found == value_->end() ? kAbsent : *found, file_, key_.empty() ? key : key_ + "." + key};
}

std::string JsonField::type() const {
  const auto found = value_->find("type");
  return found != value_->end() && found->is_string() ? found->get<std::string>() : "";
}

bool JsonField::is_set() const {
  if (value_->is_string()) return !value_->get_ref<const std::string&>().empty();
  return !value_->is_null() && *value_ != false && *value_ != 0;
}

bool JsonField::flag() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

const std::string& JsonField::text() const {
  expect(value_->is_string() && is_set(), "a text that is not empty");
  return value_->get_ref<const std::string&>();
}

std::vector<JsonField> JsonField::items() const {
  expect(value_->is_array(), "a list");
  std::vector<JsonField> fields;
  for (const nlohmann::json& item : *value_) fields.emplace_back(item, file_, concat(key_, "[", fields.size(), "]"));
  return fields;
}

std::vector<JsonField> JsonField::steps(const std::string& key, int depth) const {
  constexpr int kDeepest = 8;
  if (value_->is_null() && depth == 0) return {};
  if (type() != "Sequence") return {*this};
  if (depth == kDeepest) refuse(concat("within ", kDeepest, " others"));
  std::vector<JsonField> flat;
  for (const JsonField& item : (*this)[key].items()) {
    for (JsonField& step : item.steps(key, depth + 1)) flat.push_back(std::move(step));
  }
  return flat;
}

std::string JsonField::shown() const {
  if (value_->is_primitive()) return value_->dump();
  return type().empty() ? concat("an ", value_->type_name()) : type();
}

void JsonField::expect(bool holds, const std::string& expected) const {
  if (!holds) throw InputError(file_, ": ", key_, " must be ", expected, ", but is ", shown());
}

void JsonField::refuse(const std::string& where) const {
  throw InputError(file_, ": ", key_, " is ", shown(), where.empty() ? "" : " ", where,
                   ", which keel does not support; docs/tokenizers.md lists what it does");
}

}  // namespace keel::text
