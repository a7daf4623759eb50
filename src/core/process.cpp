#include "core/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "core/error.hpp"

namespace keel {

fs::path own_executable() { return fs::read_symlink("/proc/self/exe"); }

TempFolder::TempFolder() {
  std::string pattern = (fs::temp_directory_path() / "keel-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr)
    throw WriteError("cannot create a folder in ", fs::temp_directory_path().string());
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempFolder::write(const std::string& name, std::string_view bytes) const {
  write_file(path_ / name, bytes);
  return path_ / name;
}

Child::Child(const std::vector<std::string>& command, int input, bool shows_progress) {
  std::vector<std::string> words = command;
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  if (input >= 0) posix_spawn_file_actions_adddup2(&files, input, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (output_ / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  if (shows_progress) {
    output_.write("err", "");
  } else {
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (output_ / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  }
  const int error = posix_spawnp(&pid_, arguments[0], &files, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw CheckError("cannot start ", command[0], ": ", std::generic_category().message(error));
}

Child::~Child() {
  if (pid_ == 0) return;
  send(SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::send(int signal) const {
  if (pid_ != 0) kill(pid_, signal);
}

ChildResult Child::wait(std::optional<double> seconds) {
  const auto start = std::chrono::steady_clock::now();
  ChildResult result;
  int status = 0;
  while (waitpid(pid_, &status, WNOHANG) == 0) {
    if (seconds && std::chrono::steady_clock::now() - start > std::chrono::duration<double>(*seconds)) {
      result.timed_out = true;
      send(SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  pid_ = 0;
  result.exit_code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  result.out = read_file(output_ / "out");
  result.err = read_file(output_ / "err");
  return result;
}

std::string own_command(const std::string& words) { return program_invocation_name + (" " + words); }

}  // namespace keel
