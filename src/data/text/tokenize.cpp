#include <chrono>

#include "core/error.hpp"
#include "core/log.hpp"
#include "data/text/file_list.hpp"
#include "data/text/shard.hpp"

namespace keel::text {
namespace {

/// A word is merged in one piece, at some 50 bytes of memory for each of its own.
constexpr size_t kLongestWord = 4 << 20;
/// For a tokenizer that must see a document whole.
constexpr size_t kLongestUncutDocument = 64 << 20;
constexpr std::chrono::seconds kProgressInterval{10};

void require_bounded(size_t uncut, const Tokenizer& tokenizer, const CorpusReader& reader) {
  if (tokenizer.has_safe_cuts() && uncut > kLongestWord) {
    throw InputError(reader.place(),
                     ": a word or a run of white space is over 4 MiB long; break it up, or use the "
                     "\"bytes\" tokenizer");
  }
  if (uncut > kLongestUncutDocument) {
    throw InputError(reader.place(),
                     ": the document is over 64 MiB long, and this tokenizer's rules need it in one piece; divide it "
                     "into several files or JSON lines");
  }
}

/// The post-processor's last tokens, and the end-of-text token unless they end with it.
std::vector<int32_t> document_ending(const Tokenizer& tokenizer) {
  std::vector<int32_t> ids(tokenizer.suffix_ids().begin(), tokenizer.suffix_ids().end());
  const std::optional<int32_t> end_of_text = tokenizer.end_of_text();
  if (end_of_text && (ids.empty() || ids.back() != *end_of_text)) ids.push_back(*end_of_text);
  return ids;
}

/// Turns the stretches of one document after another into ids, with the tokens that start and end each.
class DocumentEncoder {
 public:
  DocumentEncoder(const Tokenizer& tokenizer, bool deduplicate)
      : tokenizer_(tokenizer), deduplicate_(deduplicate), ending_(document_ending(tokenizer)) {}

  std::vector<int32_t> encode(std::string_view text, bool ends_document, const CorpusReader& reader) {
    std::vector<int32_t> ids;
    try {
      ids = after_cut_ ? tokenizer_.encode_after_cut(text) : tokenizer_.encode(text);
    } catch (const InputError& error) {
      throw InputError(reader.place(), " or soon after: ", error.what());
    }
    const bool is_ended = deduplicate_ && !ids.empty() && !ending_.empty() && ids.back() == ending_.back();
    if (!after_cut_ && deduplicate_) {
      tokenizer_.add_missing_prefix(ids);
    } else if (!after_cut_) {
      ids.insert(ids.begin(), tokenizer_.prefix_ids().begin(), tokenizer_.prefix_ids().end());
    }
    if (ends_document && !is_ended) ids.insert(ids.end(), ending_.begin(), ending_.end());
    after_cut_ = !ends_document;
    return ids;
  }

 private:
  const Tokenizer& tokenizer_;
  bool deduplicate_;
  std::vector<int32_t> ending_;
  bool after_cut_ = false;
};

}  // namespace

std::string tokenize_file(const fs::path& input, const Tokenizer& tokenizer, const CorpusOptions& options,
                          ShardWriter& writer, TokenizeSummary& summary, const std::function<void()>& after_piece) {
  CorpusReader reader(input, options);
  DocumentEncoder encoder(tokenizer, options.deduplicate);
  auto reported = std::chrono::steady_clock::now();
  std::string pending;
  while (const std::optional<DocumentPiece> piece = reader.next()) {
    pending += piece->text;
    const size_t cut = piece->ends_document ? pending.size() : tokenizer.safe_cut(pending);
    require_bounded(pending.size() - cut, tokenizer, reader);
    std::vector<int32_t> ids;
    if (cut > 0 || piece->ends_document) {
      ids = encoder.encode(std::string_view(pending).substr(0, cut), piece->ends_document, reader);
      pending.erase(0, cut);
    }
    writer.append(ids);
    summary.documents += piece->ends_document ? 1 : 0;
    summary.tokens += std::ssize(ids);
    summary.bytes += std::ssize(piece->text);
    if (after_piece) after_piece();
    if (const auto now = std::chrono::steady_clock::now(); now - reported >= kProgressInterval) {
      reported = now;
      log::info("tokenizing ", input.string(), ": ", fixed(100 * reader.progress(), 0), "%, ",
                with_commas(summary.tokens), " tokens so far");
    }
  }
  if (!tokenizer.end_of_text()) {
    log::warning("the tokenizer has no end-of-text token, so nothing marks where the documents of ", input.string(),
                 " end");
  }
  if (!reader.warning().empty()) log::warning(reader.warning());
  return reader.warning();
}

TokenizeSummary tokenize_files(const std::vector<fs::path>& inputs, const fs::path& output, const Tokenizer& tokenizer,
                               const CorpusOptions& options, const std::function<void()>& after_piece) {
  const std::vector<fs::path> files = select_files(inputs, options.exclude);
  std::error_code absent;
  require(output.has_filename() && !fs::is_directory(output, absent), "the output ", output.string(),
          " is a folder; name a file");
  for (const fs::path& file : files) {
    require(!fs::equivalent(file, output, absent), "the output ", output.string(), " is also an input; name another");
    require(!is_shard(file), file.string(), " is a token shard already; expected text, JSON Lines or Parquet");
  }
  if (output.has_parent_path()) make_folders(output.parent_path());
  ShardWriter writer(output, tokenizer);
  TokenizeSummary summary;
  for (const fs::path& file : files) {
    if (files.size() > 1) log::info("tokenizing ", file.string());
    tokenize_file(file, tokenizer, options, writer, summary, after_piece);
  }
  require(summary.bytes > 0, "there is no text in ", join({inputs.begin(), inputs.end()}, ", "));
  writer.commit();
  return summary;
}

}  // namespace keel::text
