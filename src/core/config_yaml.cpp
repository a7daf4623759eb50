// How a Config is read from YAML and written back. The typed getters are in config.cpp.
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/config.hpp"
#include "core/encoding.hpp"
#include "core/error.hpp"
#include "core/files.hpp"

namespace keel {
namespace {

// Aliases can make a small file expand without end, so the limits apply to the expanded tree.
constexpr size_t kMaxBytes = 1 << 20;
constexpr size_t kMaxNodes = 100'000;
constexpr int kMaxDepth = 8;

/// What editors and pasting do to YAML, and the parser's own message does not show.
const char* likely_slip(const std::string& yaml) {
  if (yaml.find("\n\t") != std::string::npos) return " (indent with spaces, not tabs)";
  if (yaml.find("\u00a0") != std::string::npos) return " (the file has no-break spaces; use plain ones)";
  return yaml.starts_with("```") ? " (remove the ``` lines)" : "";
}

struct Flattener {
  std::string name;
  bool has_lines;
  std::map<std::string, Config::Entry> entries;
  std::map<std::string, std::string> places;  // Of sections too.
  size_t nodes = 0;

  [[nodiscard]] std::string place_of(const YAML::Mark& mark) const {
    return has_lines ? concat(name, ":", mark.line + 1) : name;
  }

  std::vector<YAML::Node> load(const std::string& yaml) const {
    try {
      return YAML::LoadAll(yaml);
    } catch (const YAML::DeepRecursion& error) {
      throw InputError(place_of(error.mark), ": nested more than ", kMaxDepth, " levels deep");
    } catch (const YAML::Exception& error) {
      throw InputError(place_of(error.mark), ": not valid YAML: ", error.msg, likely_slip(yaml));
    }
  }

  void add_members(const std::string& prefix, const YAML::Node& map, int depth) {
    for (const auto& member : map) {
      const std::string place = place_of(member.first.Mark());
      require(member.first.IsScalar(), place, ": a key must be a plain word");
      add(prefix + member.first.Scalar(), member.second, place, depth + 1);
    }
  }

  void add(const std::string& key, const YAML::Node& node, const std::string& place, int depth) {
    nodes += 1 + node.size();
    require(depth <= kMaxDepth, place, ": nested more than ", kMaxDepth, " levels deep");
    require(nodes <= kMaxNodes, place, ": more than ", kMaxNodes, " values, counting what aliases expand to");
    const auto [first, is_new] = places.emplace(key, place);
    require(is_new, place, ": duplicate key '", key, "', first given at ", first->second);
    if (node.IsMap()) return add_members(key + ".", node, depth);

    Config::Entry entry{.is_list = node.IsSequence(), .quoted = node.Tag() == "!", .place = place};
    if (node.IsScalar()) entry.values.push_back(node.Scalar());
    for (const auto& item : node) {
      require(item.IsScalar(), place, ": the list '", key, "' may hold plain values only");
      entry.values.push_back(item.Scalar());
    }
    entries[key] = std::move(entry);
  }
};

/// Of a `key=value` text.
std::map<std::string, Config::Entry> entries_of(const std::string& text, const std::string& place,
                                                Config::Entry::Source source) {
  const size_t equals = text.find('=');
  require(equals != std::string::npos && equals > 0, place, ": expected key=value, such as train.lr=1e-4");
  Flattener option{.name = place, .has_lines = false};
  const std::vector<YAML::Node> value = option.load(text.substr(equals + 1));
  option.add(text.substr(0, equals), value.empty() ? YAML::Load("''") : value[0], place, 0);
  for (auto& [key, entry] : option.entries) entry.source = source;
  return option.entries;
}

void write_section(std::string& out, const std::vector<std::pair<std::string, std::string>>& values, size_t depth) {
  std::vector<std::string> sections;
  const std::string indent(2 * depth, ' ');
  for (const auto& [key, value] : values) {
    const size_t dot = key.find('.');
    if (dot == std::string::npos) {
      out += concat(indent, key, ": ", value, "\n");
    } else if (std::ranges::find(sections, key.substr(0, dot)) == sections.end()) {
      sections.push_back(key.substr(0, dot));
    }
  }
  for (const std::string& section : sections) {
    std::vector<std::pair<std::string, std::string>> inner;
    for (const auto& [key, value] : values) {
      if (key.starts_with(section + ".")) inner.emplace_back(key.substr(section.size() + 1), value);
    }
    out += concat(indent, section, ":\n");
    write_section(out, inner, depth + 1);
  }
}

}  // namespace

Config Config::load(const fs::path& file, const std::vector<std::string>& overrides) {
  require(!fs::is_regular_file(file) || fs::file_size(file) <= kMaxBytes, file.string(),
          " is larger than 1 MiB, which no config is");
  return parse(decode_text(read_file(file), file.string()).text, file.string(), overrides);
}

Config Config::parse(const std::string& yaml, const std::string& name, const std::vector<std::string>& overrides) {
  Flattener file{.name = name, .has_lines = true};
  std::vector<YAML::Node> documents = file.load(yaml);
  std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
  require(documents.size() <= 1, name, ": expected one YAML document, found ", documents.size());
  require(documents.size() == 1 && documents[0].IsMap(), name, ": expected lines of the form 'key: value'");
  file.add_members("", documents[0], 0);

  Config config;
  config.name_ = name;
  config.entries_ = std::move(file.entries);
  config.set(overrides);
  return config;
}

void Config::set(const std::vector<std::string>& overrides) {
  for (const std::string& text : overrides) {
    for (auto& [key, entry] : entries_of(text, "--set " + text, Entry::Source::override))
      entries_[key] = std::move(entry);
  }
}

void Config::fall_back_on(const std::vector<std::string>& settings, const std::string& origin) {
  for (const std::string& text : settings) entries_.merge(entries_of(text, origin, Entry::Source::fallback));
}

std::string Config::resolved_yaml() const {
  std::string out;
  write_section(out, resolved_, 0);
  return out;
}

}  // namespace keel
