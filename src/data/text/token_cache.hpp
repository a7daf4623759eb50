#pragma once

#include <memory>

#include "data/text/shard.hpp"

namespace keel::text {

/// The place in the cache for what is made of one file, read in one way.
class CacheEntry {
 public:
  /// `reading` is all that the content depends on besides the file and how it is decoded. `extension` is ".tokens" or
  /// ".bin".
  CacheEntry(const fs::path& file, const std::string& reading, const CorpusOptions& options, const char* extension);

  [[nodiscard]] const fs::path& path() const { return path_; }

  /// True if the entry is there and `open` throws no InputError. Otherwise the caller is to write it, and other
  /// processes wait for that.
  bool open_or_lock(const std::function<void()>& open);

  /// `writer` is a ShardWriter or a StagedPath. The `warning` is logged at each later use.
  template <typename Writer>
  void commit(Writer& writer, const std::string& warning) const {
    finish(warning);
    damage_.empty() ? writer.commit_unless_present() : writer.commit();
  }

 private:
  bool try_open(const std::function<void()>& open);
  void finish(const std::string& warning) const;

  fs::path file_;
  fs::path folder_;
  std::string stamp_;
  fs::path path_;
  std::string damage_;  ///< Why an entry that is there cannot be used.
  std::unique_ptr<FolderLock> lock_;
};

/// The tokens of a text or JSON Lines file, from cache_folder()/"tokens"; they are put there first if need be.
/// Processes that ask for one file at the same time do the work once.
std::shared_ptr<const Shard> cached_tokens(const fs::path& file, const Tokenizer& tokenizer,
                                           const CorpusOptions& options);

}  // namespace keel::text
