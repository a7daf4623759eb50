#include "tasks/language_model/mixture.hpp"

#include <ATen/ATen.h>

#include <span>

#include "core/random.hpp"

namespace keel::tasks::lm {
namespace {

struct RowSource {
  int64_t part;
  int64_t source;  ///< As the part's batch() takes it.
};

/// Which corpus has row `index`, and how many rows that corpus had before. The first takes a row whenever its share of
/// the rows so far reaches a whole number, and the others divide what it leaves in the same way.
std::pair<int64_t, int64_t> turn_of(int64_t index, const std::vector<double>& weights) {
  for (int64_t part = 0;; ++part) {
    const double rest = std::accumulate(weights.begin() + part, weights.end(), 0.0);
    const auto taken = [&](int64_t rows) {
      return static_cast<int64_t>(static_cast<double>(rows) * (weights[part] / rest));
    };
    if (taken(index + 1) > taken(index)) return {part, taken(index)};
    index -= taken(index);
  }
}

nn::Batch gather_rows(const Mixture& mixture, const std::vector<RowSource>& sources, const LmDataConfig& config,
                      const text::Tokenizer& tokenizer) {
  const std::vector<Mixture::Part>& parts = mixture.parts;
  const auto batch_of = [&](int64_t part, const std::vector<int64_t>& own) {
    return std::visit([&](const auto& rows) { return rows.batch(own, config, tokenizer); }, parts[part].rows);
  };
  if (parts.size() == 1) {
    std::vector<int64_t> own(sources.size());
    std::ranges::transform(sources, own.begin(), &RowSource::source);
    return batch_of(0, own);
  }
  std::map<std::string, ops::Tensors> columns;
  for (const auto& [part, source] : sources) {
    nn::TensorMap row = batch_of(part, {source}).fields;
    row["corpus"] = at::full({1}, part, at::kLong);
    if (mixture.has_conversations()) {
      row.try_emplace("learned", at::ones({1, config.sequence_length}, at::kBool));
      row.try_emplace("document_ends", at::full({1, config.max_documents}, config.sequence_length, at::kLong));
    }
    for (const auto& [name, tensor] : row) columns[name].push_back(tensor);
  }
  nn::Batch batch{std::ssize(sources)};
  for (const auto& [name, tensors] : columns) batch[name] = at::cat(tensors);
  return batch;
}

}  // namespace

int64_t Mixture::Part::row_count(int64_t length) const {
  const auto* text = std::get_if<Corpus>(&rows);
  return text != nullptr ? text->sequence_count(length) : std::get<PackedConversations>(rows).rows();
}

bool Mixture::Part::has_pairs() const {
  const auto* packed = std::get_if<PackedConversations>(&rows);
  return packed != nullptr && packed->has_pairs();
}

std::vector<const Conversation*> Mixture::conversations() const {
  std::vector<const Conversation*> all;
  for (const Part& part : parts) {
    if (const auto* packed = std::get_if<PackedConversations>(&part.rows)) {
      for (const Conversation& one : packed->conversations()) all.push_back(&one);
    }
  }
  return all;
}

int64_t Mixture::row_count(int64_t length) const {
  int64_t rows = 0;
  for (const Part& part : parts) rows += part.row_count(length);
  return rows;
}

nn::Batch Mixture::shuffled_batch(uint64_t seed, int64_t first, int64_t rows, const LmDataConfig& config,
                                  const text::Tokenizer& tokenizer) const {
  const int64_t length = config.sequence_length;
  std::vector<double> weights(parts.size());
  std::ranges::transform(parts, weights.begin(),
                         [&](const Part& part) { return part.weight.value_or(part.row_count(length)); });
  std::vector<RowSource> sources;
  for (int64_t row = first; row < first + rows; ++row) {
    const auto [part, index] = turn_of(row, weights);
    const auto* text = std::get_if<Corpus>(&parts[part].rows);
    sources.push_back({part, text != nullptr ? text->shuffled_start(index, length, seed + part)
                                             : shuffled(index, parts[part].row_count(length), seed + part)});
  }
  return gather_rows(*this, sources, config, tokenizer);
}

nn::Batch Mixture::ordered_batch(int64_t first, int64_t rows, const LmDataConfig& config,
                                 const text::Tokenizer& tokenizer) const {
  const int64_t length = config.sequence_length;
  std::vector<RowSource> sources;
  for (int64_t row = first; row < first + rows; ++row) {
    int64_t part = 0;
    int64_t index = row;
    while (index >= parts.at(part).row_count(length)) index -= parts[part++].row_count(length);
    const auto* text = std::get_if<Corpus>(&parts[part].rows);
    sources.push_back({part, text != nullptr ? text->ordered_start(index, length) : index});
  }
  return gather_rows(*this, sources, config, tokenizer);
}

bool Mixture::has_conversations() const {
  return std::ranges::any_of(parts,
                             [](const Part& part) { return std::holds_alternative<PackedConversations>(part.rows); });
}

std::string Mixture::locate(const nn::Batch& batch, guards::Location location) const {
  const auto of_row = [&](const char* name) { return batch.at(name)[location.row].item<int64_t>(); };
  const Part& part = parts.at(batch.contains("corpus") ? of_row("corpus") : 0);
  const auto* text = std::get_if<Corpus>(&part.rows);
  if (text == nullptr) return std::get<PackedConversations>(part.rows).locate(of_row("source"), location);
  const int64_t index = of_row("source") + location.column + (location.is_label ? 1 : 0);
  return text->stream().locate(std::clamp<int64_t>(index, 0, text->stream().size() - 1));
}

std::string Mixture::fingerprint() const {
  std::string digests;
  for (const Part& part : parts) digests += std::visit([](const auto& rows) { return rows.fingerprint(); }, part.rows);
  return digests;
}

std::vector<int64_t> Mixture::used_tokens(const LmDataConfig& config, const text::Tokenizer& tokenizer) const {
  constexpr int64_t kSample = 16'000'000;
  const int64_t rows = row_count(config.sequence_length);
  const int64_t stride = 1 + rows * config.sequence_length / kSample;
  std::vector<bool> is_used(tokenizer.size());
  for (int64_t row = 0; row < rows; row += stride) {
    const nn::Batch batch = ordered_batch(row, 1, config, tokenizer);
    for (const char* field : {"inputs", "labels"}) {
      const at::Tensor ids = batch.at(field)[0].slice(0, 0, batch.at("lengths").item<int64_t>()).to(at::kLong);
      for (const int64_t id : std::span(ids.const_data_ptr<int64_t>(), ids.numel())) {
        if (id >= 0 && id < tokenizer.size()) is_used[id] = true;  // The others are the guards' matter.
      }
    }
  }
  std::vector<int64_t> used;
  for (int64_t id = 0; id < tokenizer.size(); ++id) {
    if (is_used[id]) used.push_back(id);
  }
  return used;
}

std::vector<int64_t> Mixture::end_tokens(const text::Tokenizer& tokenizer) const {
  std::vector<int64_t> ids;
  for (const Part& part : parts) {
    const auto* conversations = std::get_if<PackedConversations>(&part.rows);
    const std::optional<int32_t> id = conversations != nullptr ? conversations->end_token() : tokenizer.end_of_text();
    if (id && part.weight != 0.0) ids.push_back(*id);
  }
  return ids;
}

}  // namespace keel::tasks::lm
