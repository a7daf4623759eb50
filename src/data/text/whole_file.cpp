#include "data/text/whole_file.hpp"

#include <array>
#include <cerrno>
#include <fstream>

#include "core/encoding.hpp"
#include "core/error.hpp"

namespace keel::text {
namespace {

void require_size(size_t bytes, const std::string& name, SizeLimit limit) {
  require(bytes <= limit.mib << 20, name, " is larger than ", limit.mib, " MiB, the limit for ", limit.of);
}

void require_readable(bool holds, const std::string& name) {
  const int reason = errno;
  require(holds, "cannot read ", name, ": ", std::generic_category().message(reason));
}

}  // namespace

void require_within(const fs::path& file, SizeLimit limit) {
  std::error_code has_no_size;
  const size_t bytes = fs::file_size(file, has_no_size);
  if (!has_no_size) require_size(bytes, file, limit);
}

std::string read_whole(std::istream& in, const std::string& name, SizeLimit limit) {
  std::string bytes;
  std::array<char, 1 << 16> buffer{};
  while (const auto count = static_cast<size_t>(in.read(buffer.data(), buffer.size()).gcount())) {
    require_size(bytes.size() + count, name, limit);
    bytes.append(buffer.data(), count);
  }
  require_readable(!in.bad(), name);
  return bytes;
}

std::string read_whole(const fs::path& file, SizeLimit limit) {
  require_within(file, limit);
  const std::string name = file;
  std::ifstream in(file, std::ios::binary);
  require_readable(in.is_open(), name);
  return read_whole(in, name, limit);
}

std::string read_whole_text(const fs::path& file, SizeLimit limit) {
  return TextDecoder(file, std::nullopt).decode(read_whole(file, limit), true);
}

}  // namespace keel::text
