#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/non_copyable.hpp"

namespace keel {

namespace fs = std::filesystem;

/// A file's bytes. Throws InputError if it is missing, unreadable or a folder.
std::string read_file(const fs::path& path);

/// Throws an InputError unless `file`, which `flag` names, is missing, empty, or has `mark` near its start.
void require_replaceable(const fs::path& file, std::string_view mark, const char* what, const char* flag);

/// A file being written. Every failure, a full disk included, is a WriteError that names the file.
class OutputFile : NonCopyable {
 public:
  enum class Mode { replace, append };

  OutputFile(fs::path path, Mode mode);
  ~OutputFile();

  void write(std::string_view bytes);
  /// Overwrites bytes written earlier, such as a header whose counts are known only at the end.
  void write_at(size_t offset, std::string_view bytes);
  /// Returns once the bytes are on the disk.
  void sync();

 private:
  fs::path path_;
  int descriptor_;
};

/// A file or folder that appears at `target` whole or not at all. Fill `path()`, then `commit()`; without a commit
/// the partial work is removed.
class StagedPath : NonCopyable {
 public:
  explicit StagedPath(fs::path target);
  ~StagedPath();

  [[nodiscard]] const fs::path& path() const { return staged_; }
  void commit();
  /// For a file that others may be writing with the same content. The first to arrive stays, so none is replaced under
  /// a reader.
  void commit_unless_present();

  /// Removes what killed writers left in `folder`. Only for a folder that nobody else is writing to.
  static void sweep(const fs::path& folder);
  /// The same for a shared folder. It takes the work of this machine's ended processes, and any that is a day old,
  /// if its name ends in `ending`.
  static void sweep_abandoned(const fs::path& folder, const std::string& ending = "");

 private:
  fs::path target_;
  fs::path staged_;
};

/// Replaces `path` atomically.
void write_file(const fs::path& path, std::string_view bytes);

void make_folders(const fs::path& path);

/// Of a file, or of a folder and all in it. A hard link costs nothing, and outlives the original. Where none is
/// possible, the bytes are copied.
void link_or_copy(const fs::path& from, const fs::path& to);

/// Absolute, and without a slash at the end, so that it has a name and a parent.
fs::path absolute_folder(const fs::path& path);

/// Whether `path` is `folder` or below it, links followed.
bool lies_in(const fs::path& path, const fs::path& folder);

/// A whole file mapped read-only.
class MappedFile : NonCopyable {
 public:
  explicit MappedFile(const fs::path& path);
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return {data_, size_}; }
  /// Hands `part` of the bytes to `take` in pieces, and unmaps the pages of each afterwards. So a file of any size
  /// takes little of the process's memory.
  void stream(std::string_view part, const std::function<void(std::string_view)>& take) const;

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

/// Exclusive use of a folder, until destruction or the death of the process. Throws InputError if it is taken.
/// A cluster's file system may have no locks, or only such as other machines do not see.
class FolderLock : NonCopyable {
 public:
  /// What to do on a file system without locks, before going on without one.
  enum class IfUnsupported { warn, say_nothing };

  explicit FolderLock(const fs::path& folder, IfUnsupported if_unsupported = IfUnsupported::warn);
  ~FolderLock();

  /// Whether `folder` is the one that is locked. A path may come to name another.
  [[nodiscard]] bool holds(const fs::path& folder) const;
  /// Where the locked folder is now, unless it has been removed.
  [[nodiscard]] std::optional<fs::path> find_folder() const;

 private:
  int descriptor_;
};

/// Where derived files are kept: $KEEL_CACHE, else $XDG_CACHE_HOME/keel, else ~/.cache/keel.
fs::path cache_folder();

}  // namespace keel
