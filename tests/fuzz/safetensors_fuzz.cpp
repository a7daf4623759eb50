#include "harness.hpp"
#include "nn/pieces.hpp"
#include "nn/safetensors.hpp"

namespace keel::fuzz {
namespace {

void check(std::string_view file) {
  const std::string written = nn::to_safetensors(nn::from_safetensors(file, "input"));
  try {
    expect(nn::to_safetensors(nn::from_safetensors(written, "output")) == written, "a round trip is exact");
  } catch (const std::runtime_error&) {
    expect(false, "what keel writes, it can read");
  }
  for (const auto& [name, whole] : nn::assembled(nn::from_safetensors(file, "input"), "input"))
    expect(whole.read().sizes() == whole.shape, "pieces make up their whole");
}

}  // namespace

/// The input is a whole file, or a header and data with a newline between: few mutations of a whole file leave the
/// length of its header right.
void read(std::string_view input) {
  if (!input.starts_with('{')) return check(input);
  const uint64_t length = std::min(input.find('\n'), input.size());
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  check(file.append(input).erase(sizeof length + length, 1));
}

}  // namespace keel::fuzz
