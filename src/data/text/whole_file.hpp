#pragma once

#include <istream>

#include "core/files.hpp"

// Input that is held in memory whole, and so has a limit. Past it, an InputError names the file and the limit.
namespace keel::text {

struct SizeLimit {
  size_t mib;
  const char* of;  ///< What it applies to, such as "a prompt".
};

/// Each is several times the largest that is published.
inline constexpr SizeLimit kTokenizerLimit{128, "a tokenizer's file"};
inline constexpr SizeLimit kSettingsLimit{32, "a model's settings or its chat template"};

/// For a file that is read in pieces, but kept whole.
void require_within(const fs::path& file, SizeLimit limit);

/// A pipe is read no further than the limit.
std::string read_whole(const fs::path& file, SizeLimit limit);
std::string read_whole(std::istream& in, const std::string& name, SizeLimit limit);

/// The same as text, which must be UTF-8 or have a byte-order mark.
std::string read_whole_text(const fs::path& file, SizeLimit limit);

}  // namespace keel::text
