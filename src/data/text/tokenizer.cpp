#include "data/text/tokenizer.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/files.hpp"
#include "data/text/bpe_tokenizer.hpp"
#include "data/text/tokenizer_json.hpp"

namespace keel::text {
namespace {

class ByteTokenizer final : public Tokenizer {
 public:
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const override {
    std::vector<int32_t> ids(text.size());
    std::ranges::transform(text, ids.begin(), [](char byte) { return static_cast<uint8_t>(byte); });
    return ids;
  }

  [[nodiscard]] std::string decode(std::span<const int32_t> ids) const override {
    std::string text;
    for (const int32_t id : ids) text += static_cast<char>(checked(id));
    return text;
  }

  /// As an export spells them.
  [[nodiscard]] std::optional<int32_t> token_id(std::string_view content) const override {
    if (content == "<|endoftext|>") return 0;
    const std::string bytes = byte_level_bytes(content).value_or("");
    if (bytes.size() != 1 || bytes[0] == '\0') return std::nullopt;
    return static_cast<uint8_t>(bytes[0]);
  }

  [[nodiscard]] bool is_special(int32_t id) const override { return checked(id) == 0; }
  [[nodiscard]] int64_t size() const override { return 256; }
  [[nodiscard]] int64_t token_bytes(int32_t id) const override { return is_special(id) ? 0 : 1; }
  [[nodiscard]] std::optional<int32_t> end_of_text() const override { return 0; }
  [[nodiscard]] std::string fingerprint() const override { return "bytes"; }
  [[nodiscard]] size_t safe_cut(std::string_view text) const override { return text.size(); }
};

}  // namespace

std::vector<int32_t> Tokenizer::encode_at(std::string_view text, const std::string& place) const {
  try {
    return encode(text);
  } catch (const InputError& error) {
    throw InputError(place, ": ", error.what());
  }
}

void Tokenizer::add_missing_prefix(std::vector<int32_t>& ids) const {
  const std::span prefix = prefix_ids();
  if (std::ranges::mismatch(prefix, ids).in1 != prefix.end()) ids.insert(ids.begin(), prefix.begin(), prefix.end());
}

int32_t Tokenizer::checked(int32_t id) const {
  if (id < 0 || id >= size())
    throw InputError("token id ", id, " is outside the tokenizer's ", with_commas(size()), " ids");
  return id;
}

std::unique_ptr<Tokenizer> load_tokenizer(const std::string& name, const TokenizerOptions& options) {
  if (name == "bytes") return std::make_unique<ByteTokenizer>();
  std::error_code error;
  const fs::path path = fs::is_directory(name, error) ? fs::path(name) / "tokenizer.json" : fs::path(name);
  require(fs::exists(path, error) || error, "there is no tokenizer at ", path.string(),
          "; give \"bytes\", a tokenizer.json, or a folder that has one");
  BpeSpec spec = read_tokenizer_json(path, options.declared_tokens);
  spec.leaves_out_missing = options.bad_characters == BadCharacters::replace;
  return std::make_unique<BpeTokenizer>(path.string(), std::move(spec));
}

}  // namespace keel::text
