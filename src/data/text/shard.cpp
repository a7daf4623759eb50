#include "data/text/shard.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "core/error.hpp"
#include "data/text/byte_source.hpp"

namespace keel::text {
namespace {

static_assert(std::endian::native == std::endian::little, "shards are little-endian, and are read in place");

constexpr std::string_view kKeelMagic = "\x89KEELTOK";
constexpr uint32_t kKeelVersion = 1;
constexpr int64_t kMost16BitIds = 1 << 16;
constexpr size_t kWriteBytes = 1 << 20;
constexpr size_t kInspectedBytes = 1 << 18;

struct KeelHeader {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t id_bits;
  uint64_t tokens;
  int64_t vocabulary;
  int64_t end_of_text;               ///< -1 if there is none.
  std::array<char, 64> fingerprint;  ///< Padded with zeros, like the rest.
  std::array<char, 24> reserved;
};
static_assert(sizeof(KeelHeader) == 128);

struct LlmcHeader {
  uint32_t magic;
  uint32_t version;
  uint32_t tokens;
  std::array<uint32_t, 253> reserved;
};

struct LlmcKind {
  uint32_t magic;
  uint32_t version;
  int64_t id_bytes;
};
constexpr std::array<LlmcKind, 2> kLlmcKinds{{{20240520, 1, 2}, {20240801, 7, 4}}};

struct Layout {
  int64_t header_bytes;
  int64_t id_bytes;
  uint64_t tokens;
};

template <typename Value>
Value load(std::string_view bytes, size_t at = 0) {
  Value value;
  std::memcpy(&value, &bytes[at], sizeof value);
  return value;
}

template <typename Header>
Header header_of(std::string_view bytes, const std::string& name) {
  require(bytes.size() >= sizeof(Header), name, " is truncated: its header takes ", sizeof(Header),
          " bytes, but the file has ", bytes.size());
  return load<Header>(bytes);
}

bool starts_as_keel(std::string_view bytes) {
  return !bytes.empty() && kKeelMagic.starts_with(bytes.substr(0, kKeelMagic.size()));
}

const LlmcKind* llmc_kind(std::string_view bytes) {
  if (bytes.size() < sizeof(uint32_t)) return nullptr;
  const auto* kind = std::ranges::find(kLlmcKinds, load<uint32_t>(bytes), &LlmcKind::magic);
  return kind == kLlmcKinds.end() ? nullptr : kind;
}

int64_t id_bytes_for(const Tokenizer& tokenizer) { return tokenizer.size() <= kMost16BitIds ? 2 : 4; }

Layout keel_layout(std::string_view bytes, const std::string& name, const Tokenizer& tokenizer) {
  const auto header = header_of<KeelHeader>(bytes, name);
  require(header.version == kKeelVersion, name, " is a shard of version ", header.version,
          ", but this keel reads version ", kKeelVersion, "; update keel, or tokenize the text again");
  require(header.id_bits == 16 || header.id_bits == 32, name, " is corrupt: its ids must have 16 or 32 bits, but have ",
          header.id_bits);
  const std::string maker(header.fingerprint.begin(), std::ranges::find(header.fingerprint, '\0'));
  require(maker == tokenizer.fingerprint() && header.vocabulary == tokenizer.size(), name,
          " was made by a tokenizer of ", with_commas(header.vocabulary), " ids (", maker.substr(0, 12),
          "), but this one has ", with_commas(tokenizer.size()), " (", tokenizer.fingerprint().substr(0, 12),
          "); use that tokenizer, or tokenize the text again");
  require(header.end_of_text == tokenizer.end_of_text().value_or(-1), name, " ends its documents with the token ",
          header.end_of_text, ", but this tokenizer's end-of-text token is ", tokenizer.end_of_text().value_or(-1),
          "; tokenize the text again, or give the text itself. With data.declared_tokens=false, a tokenizer like "
          "GPT-2's ends them with <|endoftext|>");
  return {sizeof header, header.id_bits / 8, header.tokens};
}

/// Wide ids are small numbers, so read as 16 bits nearly every second one is 0. Padding is 0 throughout, and says
/// nothing either way.
bool looks_wider_than_16_bits(std::string_view bytes) {
  if (bytes.size() % 4 != 0) return false;
  int64_t not_zero = 0;
  int64_t small = 0;
  for (size_t at = 0; at < std::min(bytes.size(), kInspectedBytes); at += 4) {
    const auto value = load<uint32_t>(bytes, at);
    not_zero += value != 0 ? 1 : 0;
    small += value != 0 && value < kMost16BitIds ? 1 : 0;
  }
  return small > 1 && 4 * small >= 3 * not_zero;
}

Layout headerless_layout(std::string_view bytes, const std::string& name, const Tokenizer& tokenizer, int token_bits) {
  constexpr const char* kRemedy = "set data.token_bits to the width that its ids were written with: 16, 32 or 64";
  if (token_bits == 0) {
    require(!looks_wider_than_16_bits(bytes), name,
            " has no header, and seems to hold ids of 32 or 64 bits: read as 16 bits, every second id is 0; ", kRemedy);
    require(id_bytes_for(tokenizer) == 2, name, " has no header, and 16-bit ids tell only ", with_commas(kMost16BitIds),
            " of the tokenizer's ", with_commas(tokenizer.size()), " tokens apart; ", kRemedy);
    token_bits = 16;
  }
  require(token_bits == 16 || token_bits == 32 || token_bits == 64, name, " cannot have ids of ", token_bits, " bits; ",
          kRemedy);
  const int64_t id_bytes = token_bits / 8;
  require(!bytes.empty() && std::ssize(bytes) % id_bytes == 0, name, " is truncated, or no shard: expected ids of ",
          id_bytes, " bytes each (data.token_bits), found ", with_commas(std::ssize(bytes)), " bytes");
  return {0, id_bytes, bytes.size() / id_bytes};
}

Layout layout_of(const fs::path& path, std::string_view bytes, const Tokenizer& tokenizer, int token_bits) {
  const std::string name = path.string();
  if (starts_as_keel(bytes)) return keel_layout(bytes, name, tokenizer);
  if (const LlmcKind* kind = llmc_kind(bytes)) {
    const auto header = header_of<LlmcHeader>(bytes, name);
    require(header.version == kind->version, name, " is an llm.c shard of version ", header.version,
            ", but keel reads version ", kind->version);
    return {sizeof header, kind->id_bytes, header.tokens};
  }
  require(path.extension() == ".bin", name,
          " is not a token shard: it has no header of keel or llm.c, and is not named *.bin like nanoGPT's");
  return headerless_layout(bytes, name, tokenizer, token_bits);
}

/// Takes the pages around `part` of the mapping `whole` out of this process; they stay in the system's file cache.
/// Touching one page maps its neighbours too, but none outside the reach of its page table.
void release_pages(std::string_view whole, std::string_view part) {
  static const auto page = static_cast<uintptr_t>(::sysconf(_SC_PAGESIZE));
  const uintptr_t reach = page / sizeof(void*) * page;
  const auto base = reinterpret_cast<uintptr_t>(whole.data());
  const auto start = reinterpret_cast<uintptr_t>(part.data());
  const uintptr_t from = std::max(start / reach * reach, base) - base;
  const uintptr_t to = std::min((start + part.size() + reach - 1) / reach * reach - base, whole.size());
  ::madvise(const_cast<char*>(whole.data()) + from, to - from, MADV_DONTNEED);
}

}  // namespace

bool is_shard(const fs::path& path) {
  std::array<char, kKeelMagic.size()> buffer{};
  std::ifstream file = open_input(path);
  const std::string_view head(buffer.data(), file.read(buffer.data(), buffer.size()).gcount());
  return starts_as_keel(head) || llmc_kind(head) != nullptr || path.extension() == ".bin";
}

Shard::Shard(const fs::path& path, const Tokenizer& tokenizer, int token_bits) : file_(path) {
  const std::string_view bytes = file_.bytes();
  const Layout layout = layout_of(path, bytes, tokenizer, token_bits);
  release_pages(bytes, bytes.substr(0, kInspectedBytes));
  header_bytes_ = layout.header_bytes;
  id_bytes_ = layout.id_bytes;
  size_ = (std::ssize(bytes) - header_bytes_) / id_bytes_;
  const auto promised = static_cast<int64_t>(layout.tokens);
  require(std::cmp_less_equal(layout.tokens, size_), path.string(), " is truncated: its header promises ",
          with_commas(promised), " tokens, but the file holds ", with_commas(size_));
  const int64_t end = header_bytes_ + promised * id_bytes_;
  require(end == std::ssize(bytes), path.string(), " is corrupt: its ", with_commas(promised), " tokens end at byte ",
          with_commas(end), ", but the file has ", with_commas(std::ssize(bytes)), " bytes");
  require(id_bytes_ >= id_bytes_for(tokenizer), path.string(), " has 16-bit ids, which tell ",
          with_commas(kMost16BitIds), " tokens apart, but the tokenizer has ", with_commas(tokenizer.size()),
          "; larger ids would have wrapped around, so tokenize the text again with `keel tokenize`");
}

void Shard::read(int64_t first, std::span<int64_t> out) const {
  const int64_t count = std::ssize(out);
  if (first < 0 || first > size_ - count) {
    throw std::out_of_range(concat("cannot read ", count, " tokens from ", first, " in a shard of ", size_));
  }
  const std::string_view part = file_.bytes().substr(header_bytes_ + first * id_bytes_, count * id_bytes_);
  size_t at = 0;
  for (int64_t& id : out) {
    id = id_bytes_ == 2   ? load<uint16_t>(part, at)
         : id_bytes_ == 4 ? load<uint32_t>(part, at)
                          : load<int64_t>(part, at);
    at += id_bytes_;
  }
  release_pages(file_.bytes(), part);
}

ShardWriter::ShardWriter(const fs::path& path, const Tokenizer& tokenizer)
    : path_(path),
      tokenizer_(tokenizer),
      staged_(path),
      file_(staged_.path(), OutputFile::Mode::replace),
      buffer_(sizeof(KeelHeader), '\0') {}

void ShardWriter::append(std::span<const int32_t> ids) {
  const int64_t vocabulary = tokenizer_.size();
  const int64_t id_bytes = id_bytes_for(tokenizer_);
  buffer_.resize(buffer_.size() + ids.size() * id_bytes);
  char* next = buffer_.data() + buffer_.size() - ids.size() * id_bytes;
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocabulary) {
      throw InputError(path_.string(), ", token ", size_, ": id ", id, " is outside the tokenizer's ",
                       with_commas(vocabulary), " ids");
    }
    for (int64_t byte = 0; byte < id_bytes; ++byte) *next++ = static_cast<char>(id >> (8 * byte));
    ++size_;
  }
  if (buffer_.size() < kWriteBytes) return;
  file_.write(buffer_);
  buffer_.clear();
}

void ShardWriter::finish() {
  KeelHeader header{.version = kKeelVersion,
                    .id_bits = static_cast<uint32_t>(8 * id_bytes_for(tokenizer_)),
                    .tokens = static_cast<uint64_t>(size_),
                    .vocabulary = tokenizer_.size(),
                    .end_of_text = tokenizer_.end_of_text().value_or(-1)};
  std::ranges::copy(kKeelMagic, header.magic.begin());
  tokenizer_.fingerprint().copy(header.fingerprint.data(), header.fingerprint.size());
  file_.write(buffer_);
  file_.write_at(0, {reinterpret_cast<const char*>(&header), sizeof header});
}

void ShardWriter::commit() {
  finish();
  staged_.commit();
}

void ShardWriter::commit_unless_present() {
  finish();
  staged_.commit_unless_present();
}

}  // namespace keel::text
