#include "data/text/token_stream.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/sha256.hpp"
#include "data/text/file_list.hpp"
#include "data/text/token_cache.hpp"

namespace keel::text {
namespace {

constexpr int64_t kSamples = 64;
constexpr int64_t kSampleTokens = 1024;

/// Covers a shard of up to kSamples * kSampleTokens whole, and both ends of any.
std::string sampled_digest(const Shard& shard) {
  const int64_t length = std::min(kSampleTokens, shard.size());
  std::vector<int64_t> ids(kSamples * length);
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    shard.read((shard.size() - length) * sample / (kSamples - 1), std::span(ids).subspan(sample * length, length));
  }
  return sha256_hex({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int64_t)});
}

}  // namespace

TokenStream::File TokenStream::File::open(const fs::path& path, const Tokenizer& tokenizer,
                                          const CorpusOptions& options) {
  return {path, is_shard(path) ? std::make_shared<const Shard>(path, tokenizer, options.token_bits)
                               : cached_tokens(path, tokenizer, options)};
}

TokenStream TokenStream::open(const std::vector<fs::path>& paths, const Tokenizer& tokenizer,
                              const CorpusOptions& options) {
  std::vector<File> files;
  for (const fs::path& file : select_files(paths, options.exclude))
    files.push_back(File::open(file, tokenizer, options));
  return of_files(files, join({paths.begin(), paths.end()}, ", "));
}

TokenStream TokenStream::of_files(const std::vector<File>& files, const std::string& name) {
  TokenStream stream;
  for (const auto& [file, shard] : files) {
    const int64_t size = shard->size();
    if (size == 0) {
      log::warning(file.string(), " is empty");
      continue;
    }
    stream.sources_.push_back({file, shard, stream.size_});
    stream.size_ += size;
  }
  require(stream.size_ > 0, "there is no text in ", name);
  return stream;
}

const TokenStream::Source& TokenStream::source_at(int64_t index) const {
  if (index < 0 || index >= size_) throw std::out_of_range(concat("there is no token ", index, " among ", size_));
  return *(std::ranges::upper_bound(sources_, index, {}, &Source::first) - 1);
}

void TokenStream::read(int64_t first, std::span<int64_t> out) const {
  while (!out.empty()) {
    const Source& source = source_at(first);
    const int64_t count = std::min<int64_t>(std::ssize(out), source.first + source.shard->size() - first);
    source.shard->read(first - source.first, out.first(count));
    out = out.subspan(count);
    first += count;
  }
}

std::string TokenStream::locate(int64_t index) const {
  const Source& source = source_at(index);
  return concat(source.path.string(), ", token ", index - source.first);
}

std::string TokenStream::fingerprint() const {
  std::string lines;
  for (const Source& source : sources_) lines += concat(source.shard->size(), " ", sampled_digest(*source.shard), "\n");
  return sha256_hex(lines);
}

}  // namespace keel::text
