#include "harness.hpp"

#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <stdexcept>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/resources.hpp"

// The readers log what they choose, which would bury libFuzzer's own output.
void keel::log::write(Level, const std::string&) {}

// No target's file is a workbook, whose reader is the only resource that a reader asks for.
std::optional<std::string_view> keel::resource(std::string_view) { return std::nullopt; }

namespace keel::fuzz {
namespace {

struct TemporaryFolder {
  TemporaryFolder() { fs::create_directory(path); }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path = fs::temp_directory_path() / concat("keel-fuzz-", ::getpid());
};

}  // namespace

fs::path as_file(const char* name, std::string_view bytes) {
  static const TemporaryFolder folder;
  fs::path path = folder.path / name;
  fs::remove(path);  // Some file systems flush a file that was truncated and written again.
  std::ofstream file(path, std::ios::binary);
  expect((file << bytes).flush().good(), "the input can be written to a file");
  return path;
}

void expect(bool holds, const char* claim) {
  if (!holds) throw std::logic_error(concat("it does not hold that ", claim));
}

unsigned take_options(std::string_view& input) {
  if (input.empty()) return 0;
  const auto bits = static_cast<unsigned char>(input.front());
  input.remove_prefix(1);
  return bits;
}

}  // namespace keel::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    keel::fuzz::read({reinterpret_cast<const char*>(data), size});
  } catch (const keel::InputError& refusal) {
    keel::fuzz::expect(*refusal.what() != '\0', "a refusal has a message");
  }
  return 0;
}
