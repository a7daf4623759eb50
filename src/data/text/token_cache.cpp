#include "data/text/token_cache.hpp"

#include <sys/stat.h>

#include <chrono>
#include <thread>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/sha256.hpp"

// An entry is tokens/<path>/<content>-<tokenizer and options>.tokens, each part a digest. So the entries of one
// file share a folder and its lock, and the stale ones among them show in their names. A *.warning beside an entry
// holds what was said about the file's invalid bytes, to be said again at each use.
//
// The lock only saves work. Where it does not hold across machines, each tokenizes the file and the first result stays.
namespace keel::text {
namespace {

/// Goes up whenever the same file would give other tokens than before.
constexpr int kReaderVersion = 3;
/// File systems keep times in ticks of up to 2 s, within which a second change leaves no trace.
constexpr time_t kSettledSeconds = 3;

std::string short_digest(const std::string& text) { return sha256_hex(text).substr(0, 20); }

fs::path entries_folder(const fs::path& file) {
  // Links in the folders are followed, but not the file's own: its name has a say in how it is read.
  const fs::path absolute = fs::weakly_canonical(fs::absolute(file).parent_path()) / file.filename();
  return cache_folder() / "tokens" / short_digest(absolute.string());
}

std::string content_digest(const fs::path& file) {
  Sha256 digest;
  digest.add(std::to_string(kReaderVersion));
  std::ifstream in = open_input(file);
  std::string block(ByteSource::kBlockBytes, '\0');
  while (const auto count = static_cast<size_t>(in.read(block.data(), std::ssize(block)).gcount()))
    digest.add({block.data(), count});
  require(!in.bad(), "cannot read ", file.string(), " to its end");
  return short_digest(digest.finish_hex());
}

/// A digest of the file's bytes. To spare reading them at each use, `folder` remembers it with the time of the file's
/// last change of status, which no program can set back.
std::string stamp_of(const fs::path& file, const fs::path& folder) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0 || std::time(nullptr) - status.st_ctim.tv_sec < kSettledSeconds)
    return content_digest(file);
  const std::string state =
      concat(kReaderVersion, " ", status.st_ino, " ", status.st_size, " ", status.st_mtim.tv_sec, ".",
             status.st_mtim.tv_nsec, " ", status.st_ctim.tv_sec, ".", status.st_ctim.tv_nsec, "\n");
  const fs::path note = folder / ".digest";
  std::string noted_state;
  std::string stamp;
  if (std::ifstream noted(note); std::getline(noted, noted_state) && noted_state + "\n" == state && noted >> stamp)
    return stamp;
  stamp = content_digest(file);
  try {
    make_folders(folder);
    write_file(note, state + stamp);
  } catch (const Error&) {
    return stamp;  // A cache that cannot be written still serves the entries that it has.
  }
  return stamp;
}

fs::path warning_file(fs::path entry) { return entry.replace_extension(".warning"); }

std::unique_ptr<FolderLock> wait_for_lock(const fs::path& folder, const fs::path& file) {
  for (bool first = true;; first = false) {
    try {
      return std::make_unique<FolderLock>(folder, FolderLock::IfUnsupported::say_nothing);
    } catch (const InputError&) {
      if (first) log::info("waiting for another process to tokenize ", file.string());
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

void remove_stale_entries(const fs::path& folder, const std::string& stamp) {
  try {
    StagedPath::sweep_abandoned(folder);
    for (const fs::path& entry : fs::directory_iterator(folder)) {
      const std::string name = entry.filename().string();
      const bool is_own = entry.extension() == ".tokens" || entry.extension() == ".bin" || entry == warning_file(entry);
      if (is_own && !name.starts_with('.') && !name.starts_with(stamp)) fs::remove(entry);
    }
  } catch (const fs::filesystem_error& failure) {
    throw WriteError("cannot remove ", failure.path1().string(), ": ", failure.code().message());
  }
}

}  // namespace

CacheEntry::CacheEntry(const fs::path& file, const std::string& reading, const CorpusOptions& options,
                       const char* extension)
    : file_(file), folder_(entries_folder(file)), stamp_(stamp_of(file, folder_)) {
  const std::string how = concat(reading, "\n", options.encoding, "\n", static_cast<int>(options.bad_characters));
  path_ = folder_ / concat(stamp_, "-", short_digest(how), extension);
}

bool CacheEntry::try_open(const std::function<void()>& open) {
  std::error_code absent;
  if (!fs::exists(path_, absent)) return false;
  try {
    open();
    if (fs::exists(warning_file(path_), absent)) log::warning(read_file(warning_file(path_)));
    return true;
  } catch (const InputError& error) {
    damage_ = error.what();
    return false;
  }
}

bool CacheEntry::open_or_lock(const std::function<void()>& open) {
  if (try_open(open)) return true;
  make_folders(folder_);
  lock_ = wait_for_lock(folder_, file_);
  if (try_open(open)) return true;
  if (!damage_.empty()) log::warning("replacing a damaged cache entry: ", damage_);
  remove_stale_entries(folder_, stamp_);
  log::info("tokenizing ", file_.string(), " once, into ", folder_.string());
  return false;
}

void CacheEntry::finish(const std::string& warning) const {
  require(stamp_of(file_, folder_) == stamp_, file_.string(),
          " changed while it was being read; try again once it is complete");
  if (!warning.empty()) write_file(warning_file(path_), warning);
}

std::shared_ptr<const Shard> cached_tokens(const fs::path& file, const Tokenizer& tokenizer,
                                           const CorpusOptions& options) {
  const std::string reading = concat(tokenizer.fingerprint(), " ", tokenizer.end_of_text().value_or(-1), " ",
                                     options.deduplicate, "\n", options.text_field);
  CacheEntry entry(file, reading, options, ".tokens");
  std::shared_ptr<const Shard> shard;
  if (entry.open_or_lock([&] { shard = std::make_shared<Shard>(entry.path(), tokenizer); })) return shard;
  ShardWriter writer(entry.path(), tokenizer);
  TokenizeSummary summary;
  entry.commit(writer, tokenize_file(file, tokenizer, options, writer, summary));
  return std::make_shared<Shard>(entry.path(), tokenizer);
}

}  // namespace keel::text
