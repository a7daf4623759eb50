#include "data/text/file_list.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "core/error.hpp"
#include "core/log.hpp"

namespace keel::text {
namespace {

void list_folder(const fs::path& folder, std::vector<fs::path>& files) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with('.')) continue;
    if (entry.is_directory()) {
      list_folder(entry.path(), files);
    } else {
      files.push_back(entry.path());
    }
  }
}

using FileIdentity = std::pair<dev_t, ino_t>;

FileIdentity identity_of(const fs::path& file) {
  struct stat status{};
  const int reason = ::stat(file.c_str(), &status) == 0 ? 0 : errno;
  require(reason == 0, "cannot read ", file.string(), ": ", std::generic_category().message(reason));
  return {status.st_dev, status.st_ino};
}

}  // namespace

std::vector<fs::path> list_files(const std::vector<fs::path>& paths) {
  std::vector<fs::path> files;
  for (const fs::path& path : paths) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    require(!error, "cannot read ", path.string(), ": ", error.message());
    if (!fs::is_directory(status)) {
      files.push_back(path);
      continue;
    }
    const auto before = std::ssize(files);
    try {
      list_folder(path, files);
    } catch (const fs::filesystem_error& failure) {
      throw InputError("cannot read ", failure.path1().string(), ": ", failure.code().message());
    }
    require(std::ssize(files) > before, "the folder ", path.string(), " has no files");
    std::sort(files.begin() + before, files.end());
  }
  return files;
}

std::vector<fs::path> select_files(const std::vector<fs::path>& paths, const std::vector<fs::path>& exclude) {
  require(!paths.empty(), "no corpus was given; name at least one file or folder");
  std::map<FileIdentity, std::string> causes;
  for (const fs::path& file : list_files(exclude))
    causes[identity_of(file)] = concat(" is left out of training, since it is the validation file ", file.string());
  std::vector<fs::path> files;
  for (const fs::path& file : list_files(paths)) {
    const auto [cause, is_new] =
        causes.try_emplace(identity_of(file), concat(" is left out, since it was already given as ", file.string()));
    if (is_new) {
      files.push_back(file);
    } else {
      log::warning(file.string(), cause->second);
    }
  }
  if (files.empty()) refuse_all_left_out(paths);
  return files;
}

void refuse_all_left_out(const std::vector<fs::path>& paths) {
  throw InputError(
      "every file of ", join({paths.begin(), paths.end()}, ", "),
      " is also validation text, so nothing is left to train on; keep data.path and data.validation_path apart, or "
      "leave out data.validation_path to validate on the end of the text");
}

}  // namespace keel::text
