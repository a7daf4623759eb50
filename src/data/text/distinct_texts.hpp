#pragma once

#include <map>
#include <memory>

#include "data/text/shard.hpp"

namespace keel::text {

/// Tells which files hold the same text, however each is stored. White space and special tokens are not compared, so
/// neither line ends nor the division into documents matter.
class DistinctTexts {
 public:
  explicit DistinctTexts(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// The first file that was given with this text, which is `file` if the text is new. A file is read to its end only
  /// if another starts like it.
  fs::path first_with(const fs::path& file, const std::shared_ptr<const Shard>& tokens);

 private:
  struct Start {
    fs::path first;
    std::shared_ptr<const Shard> unread;  ///< Its tokens, until they are in `by_whole_`.
  };

  const Tokenizer& tokenizer_;
  std::map<std::string, Start> by_start_;
  std::map<std::string, fs::path> by_whole_;
};

}  // namespace keel::text
