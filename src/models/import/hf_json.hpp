#pragma once

#include "core/json.hpp"

namespace keel::models {

/// A config.json or its like. As in `transformers`, null means the default, like an absent key. Bad values are
/// InputErrors that name the file and the key.
class HfJson {
 public:
  /// The text_config of a multimodal model is read as if it were the whole.
  explicit HfJson(const fs::path& file);

  /// For the keys that are absent. A null stays null.
  [[nodiscard]] HfJson with_defaults(const Json& defaults) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Json& root() const { return root_; }
  /// `key` may have slashes, for objects within.
  [[nodiscard]] Json at(const std::string& key, const Json& fallback = {}) const;
  [[nodiscard]] bool has(const std::string& key) const { return !at(key).is_null(); }
  [[nodiscard]] int64_t size(const std::string& key, const Json& fallback = {}) const;
  [[nodiscard]] double number(const std::string& key, const Json& fallback = {}) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const;
  /// One id, a list of them, or none.
  [[nodiscard]] std::vector<int64_t> ids(const std::string& key) const;

  /// `implemented` gives each key the one value that keel has, or a list of them. The error names every other.
  void require_implemented(const Json& implemented) const;

 private:
  [[noreturn]] void refuse(const std::string& key, const char* expected) const;

  std::string name_;
  Json root_;
};

}  // namespace keel::models
