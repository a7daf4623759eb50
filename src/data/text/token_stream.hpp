#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/text/shard.hpp"

namespace keel::text {

/// The tokens of several files, one after the other, with random access. Copies share their files, and none needs
/// the tokenizer once it is open.
class TokenStream {
 public:
  struct File {
    /// A shard is mapped as it is; any other file is tokenized once into cache_folder()/"tokens".
    static File open(const fs::path& path, const Tokenizer& tokenizer, const CorpusOptions& options);

    fs::path path;
    std::shared_ptr<const Shard> shard;
  };

  /// Each path is a file or a folder (see select_files). Throws InputError if there is no token at all.
  static TokenStream open(const std::vector<fs::path>& paths, const Tokenizer& tokenizer, const CorpusOptions& options);
  /// The same for files that have been opened. `name` stands for them in the InputError.
  static TokenStream of_files(const std::vector<File>& files, const std::string& name);

  [[nodiscard]] int64_t size() const { return size_; }
  /// Copies ids [first, first + out.size()), which are not checked against the vocabulary. Thread-safe. Throws
  /// std::out_of_range past either end.
  void read(int64_t first, std::span<int64_t> out) const;
  /// "FILE, token N": the file as the user named it, and the position in it, counted from 0.
  [[nodiscard]] std::string locate(int64_t index) const;
  /// A digest of each file's token count and of tokens sampled evenly from it. Names and times play no part.
  [[nodiscard]] std::string fingerprint() const;

 private:
  struct Source {
    fs::path path;
    std::shared_ptr<const Shard> shard;
    int64_t first = 0;  ///< Where its tokens start in the stream.
  };

  [[nodiscard]] const Source& source_at(int64_t index) const;

  std::vector<Source> sources_;
  int64_t size_ = 0;
};

}  // namespace keel::text
