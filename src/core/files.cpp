#include "core/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/sha256.hpp"

namespace keel {
namespace {

constexpr std::string_view kStagedPrefix = ".partial-";

std::string last_error() { return std::generic_category().message(errno); }

[[noreturn]] void write_failed(const fs::path& path) {
  const std::string reason = last_error();
  throw WriteError("cannot write ", path.string(), ": ", reason);
}

class InputDescriptor : NonCopyable {
 public:
  explicit InputDescriptor(const fs::path& path) : path_(path), value_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (value_ < 0) fail();
  }
  ~InputDescriptor() { ::close(value_); }

  [[nodiscard]] int get() const { return value_; }
  [[noreturn]] void fail() const {
    const std::string reason = last_error();
    throw InputError("cannot read ", path_.string(), ": ", reason);
  }

 private:
  fs::path path_;
  int value_;
};

void sync_path(const fs::path& path) {
  const InputDescriptor descriptor(path);
  if (::fsync(descriptor.get()) != 0 && errno != EINVAL) write_failed(path);
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// A staged name goes on with the process's number, which alone would not be unique on a shared file system.
std::string staged_prefix_of_this_machine() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return concat(kStagedPrefix, sha256_hex(name.data()).substr(0, 8), "-");
}

bool is_abandoned(const fs::path& staged) {
  const std::string name = staged.filename().string();
  const std::string here = staged_prefix_of_this_machine();
  if (name.starts_with(here) && ::kill(static_cast<pid_t>(std::strtol(&name[here.size()], nullptr, 10)), 0) != 0 &&
      errno == ESRCH)
    return true;
  std::error_code gone;
  const fs::file_time_type written = fs::last_write_time(staged, gone);
  return !gone && fs::file_time_type::clock::now() - written > std::chrono::hours(24);
}

}  // namespace

std::string read_file(const fs::path& path) {
  const InputDescriptor file(path);
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const ssize_t count = ::read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) file.fail();
    if (count > 0) bytes.append(buffer.data(), count);
  }
  return bytes;
}

void require_replaceable(const fs::path& file, std::string_view mark, const char* what, const char* flag) {
  const auto is_ours = [&] { return MappedFile(file).bytes().substr(0, 200).find(mark) != std::string_view::npos; };
  require(!fs::exists(file) || (fs::is_regular_file(file) && (fs::is_empty(file) || is_ours())), file.string(),
          " exists and is no ", what, ", so keel will not replace it; choose another ", flag);
}

OutputFile::OutputFile(fs::path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(
          ::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::append ? O_APPEND : O_TRUNC), 0666)) {
  if (descriptor_ < 0) write_failed(path_);
}

OutputFile::~OutputFile() { ::close(descriptor_); }

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) write_failed(path_);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void OutputFile::write_at(size_t offset, std::string_view bytes) {
  if (::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) write_failed(path_);
  write(bytes);
  if (::lseek(descriptor_, 0, SEEK_END) < 0) write_failed(path_);
}

void OutputFile::sync() {
  if (::fsync(descriptor_) != 0) write_failed(path_);
}

StagedPath::StagedPath(fs::path target)
    : target_(std::move(target)),
      staged_(folder_of(target_) /
              concat(staged_prefix_of_this_machine(), ::getpid(), "-", target_.filename().string())) {}

StagedPath::~StagedPath() {
  std::error_code ignored;
  fs::remove_all(staged_, ignored);
}

void StagedPath::commit() {
  sync_path(staged_);
  if (fs::is_directory(staged_) && fs::is_directory(target_)) {
    // rename() does not replace a folder that has files, so swap the two; the destructor removes the old one.
    if (::renameat2(AT_FDCWD, staged_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) == 0) {
      sync_path(folder_of(target_));
      return;
    }
    if (errno != EINVAL && errno != ENOSYS) write_failed(target_);
    fs::remove_all(target_);  // Network file systems cannot swap.
  }
  if (::rename(staged_.c_str(), target_.c_str()) != 0) write_failed(target_);
  sync_path(folder_of(target_));
}

void StagedPath::commit_unless_present() {
  sync_path(staged_);
  if (::link(staged_.c_str(), target_.c_str()) == 0 || errno == EEXIST) return sync_path(folder_of(target_));
  if (!fs::exists(target_)) commit();  // Some file systems have no hard links.
}

void StagedPath::sweep_abandoned(const fs::path& folder, const std::string& ending) {
  std::error_code ignored;  // There may be no folder yet, and another process may be sweeping too.
  for (const fs::path& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.filename();
    if (!name.starts_with(kStagedPrefix) || !name.ends_with(ending) || !is_abandoned(entry)) continue;
    log::info("removing ", entry.string(), ", which an earlier attempt left");
    fs::remove_all(entry, ignored);
  }
}

void StagedPath::sweep(const fs::path& folder) {
  if (!fs::is_directory(folder)) return;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with(kStagedPrefix)) fs::remove_all(entry.path());
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  StagedPath staged(path);
  OutputFile(staged.path(), OutputFile::Mode::replace).write(bytes);
  staged.commit();
}

fs::path absolute_folder(const fs::path& path) {
  const fs::path normal = fs::absolute(path).lexically_normal();
  return normal.has_filename() ? normal : normal.parent_path();
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  const auto real = [](const fs::path& given) { return (fs::weakly_canonical(fs::absolute(given)) / "").string(); };
  return real(path).starts_with(real(folder));
}

void make_folders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw WriteError("cannot create the folder ", path.string(), ": ", error.message());
}

MappedFile::MappedFile(const fs::path& path) {
  const InputDescriptor file(path);
  require(fs::is_regular_file(path), "cannot read ", path.string(), ": it is not a plain file");
  size_ = fs::file_size(path);
  if (size_ == 0) return;
  void* address = ::mmap(nullptr, size_, PROT_READ, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) file.fail();
  data_ = static_cast<char*>(address);
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

void MappedFile::stream(std::string_view part, const std::function<void(std::string_view)>& take) const {
  constexpr size_t kPiece = 32 << 20;
  const auto page = static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  for (size_t done = 0; done < part.size(); done += kPiece) {
    const std::string_view piece = part.substr(done, kPiece);
    const auto offset = static_cast<size_t>(piece.data() - data_);
    const auto advise = [&](int advice) {
      ::madvise(data_ + offset / page * page, offset % page + piece.size(), advice);
    };
    advise(MADV_POPULATE_READ);  // One call in place of hundreds of page faults.
    take(piece);
    advise(MADV_DONTNEED);
  }
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  if (fs::is_directory(from)) {
    make_folders(to);
    for (const fs::path& entry : fs::directory_iterator(from)) link_or_copy(entry, to / entry.filename());
    return;
  }
  std::error_code no_link;
  fs::create_hard_link(from, to, no_link);
  if (!no_link) return;
  const MappedFile original(from);
  OutputFile copy(to, OutputFile::Mode::replace);
  original.stream(original.bytes(), [&](std::string_view piece) { copy.write(piece); });
  copy.sync();
}

FolderLock::FolderLock(const fs::path& folder, IfUnsupported if_unsupported)
    : descriptor_(::open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) write_failed(folder / ".lock");
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
  const int reason = errno;
  if (reason == ENOSYS || reason == ENOLCK || reason == EOPNOTSUPP) {
    if (if_unsupported == IfUnsupported::warn)
      log::warning("the file system of ", folder.string(),
                   " has no locks, so nothing keeps a second process from writing there");
    return;
  }
  ::close(descriptor_);
  require(reason != EWOULDBLOCK, "another process is writing to ", folder.string(),
          "; wait for it, or use another folder");
  throw WriteError("cannot lock ", folder.string(), ": ", std::generic_category().message(reason));
}

FolderLock::~FolderLock() { ::close(descriptor_); }

bool FolderLock::holds(const fs::path& folder) const {
  struct stat own{};
  struct stat there{};
  return ::fstat(descriptor_, &own) == 0 && ::stat((folder / ".lock").c_str(), &there) == 0 &&
         own.st_dev == there.st_dev && own.st_ino == there.st_ino;
}

std::optional<fs::path> FolderLock::find_folder() const {
  std::error_code unknown;
  const fs::path folder = fs::read_symlink(concat("/proc/self/fd/", descriptor_), unknown).parent_path();
  return holds(folder) ? std::optional(folder) : std::nullopt;
}

fs::path cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"KEEL_CACHE", "."}, {"XDG_CACHE_HOME", "keel"}, {"HOME", ".cache/keel"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return (fs::path(value) / below).lexically_normal();
  }
  throw InputError("there is no home folder to keep a cache in; set KEEL_CACHE to a folder");
}

}  // namespace keel
