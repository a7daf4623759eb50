#include "tasks/language_model/conversations.hpp"

#include <ATen/ATen.h>

#include "core/log.hpp"
#include "core/random.hpp"

namespace keel::tasks::lm {

std::vector<Conversation> usable_conversations(const std::vector<std::shared_ptr<const chat::RenderedFile>>& files,
                                               int64_t length, const std::string& name) {
  struct Tally {
    int64_t count = 0;
    std::string first;
  };
  Tally cut;
  Tally empty;
  int64_t longest = 0;
  std::vector<Conversation> usable;
  for (const auto& file : files) {
    for (const chat::RenderedFile::Entry& entry : file->entries()) {
      const auto add_to = [&](Tally& tally) {
        if (tally.count++ == 0) tally.first = file->place(entry);
      };
      const int64_t positions = int64_t{entry.tokens} - 1;
      longest = std::max(longest, positions);
      if (positions > length) add_to(cut);
      if (entry.tokens == 0 || entry.first_learned > length) {
        add_to(empty);
      } else {
        usable.push_back({file, &entry, std::min(positions, length)});
      }
    }
  }
  const auto share = [&](const Tally& tally) {
    return concat(name, ": ", with_commas(tally.count), " of ", with_commas(std::ssize(usable) + empty.count),
                  " conversations ");
  };
  if (cut.count > 0) {
    log::warning(share(cut), "are cut short by data.sequence_length=", length, ", the first at ", cut.first,
                 "; the longest needs ", longest);
  }
  constexpr const char* kWhy = "no turn of the assistant starts within data.sequence_length";
  require(!usable.empty(), name, " has nothing to learn: ", kWhy, "=", length);
  if (empty.count > 0)
    log::warning(share(empty), "have nothing to learn and are left out, the first at ", empty.first, ": ", kWhy,
                 ", or none is marked to be learned");
  return usable;
}

// Best fit: each conversation goes into the fullest row that has room for it. They come in a fixed random order, so
// that a row does not hold neighbours of a sorted file.
PackedConversations::PackedConversations(std::vector<Conversation> conversations, const LmDataConfig& config)
    : conversations_(std::move(conversations)) {
  std::multimap<int64_t, size_t> rows_by_room;
  for (int64_t i = 0; i < size(); ++i) {
    const int64_t index = shuffled(i, size(), 0);
    const int64_t needed = conversations_[index].positions;
    auto fit = rows_by_room.lower_bound(needed);
    if (fit == rows_by_room.end()) {
      fit = rows_by_room.emplace(config.sequence_length, rows_.size());
      rows_.emplace_back();
    }
    const auto [room, row] = *fit;
    rows_by_room.erase(fit);
    rows_[row].push_back(index);
    if (std::ssize(rows_[row]) < config.max_documents) rows_by_room.emplace(room - needed, row);
  }
}

int64_t PackedConversations::positions() const {
  int64_t sum = 0;
  for (const Conversation& conversation : conversations_) sum += conversation.positions;
  return sum;
}

nn::Batch PackedConversations::batch(const std::vector<int64_t>& sources, const LmDataConfig& config,
                                     const text::Tokenizer& tokenizer) const {
  const int64_t count = std::ssize(sources);
  const int64_t length = config.sequence_length;
  nn::Batch batch{count, {{"source", at::tensor(sources)}, {"cut", at::zeros({count}, at::kLong)}}};
  int64_t* inputs = (batch["inputs"] = at::zeros({count, length}, at::kLong)).data_ptr<int64_t>();
  int64_t* labels = (batch["labels"] = at::zeros({count, length}, at::kLong)).data_ptr<int64_t>();
  bool* learned = (batch["learned"] = at::zeros({count, length}, at::kBool)).data_ptr<bool>();
  int64_t* lengths = (batch["lengths"] = at::zeros({count}, at::kLong)).data_ptr<int64_t>();
  int64_t* bytes = (batch["bytes"] = at::zeros({count}, at::kLong)).data_ptr<int64_t>();
  int64_t* ends =
      (batch["document_ends"] = at::full({count, config.max_documents}, length, at::kLong)).data_ptr<int64_t>();

  for (int64_t row = 0; row < count; ++row) {
    int64_t* next_end = ends + row * config.max_documents;
    for (const int64_t index : rows_[sources[row]]) {
      // The row's padding belongs to its last conversation, which does not see what follows it.
      if (lengths[row] > 0) *next_end++ = lengths[row];
      const auto& [file, entry, positions] = conversations_[index];
      const chat::TokenizedConversation tokens = file->read(*entry, positions + 1);
      for (int64_t i = 0; i < positions; ++i) {
        const int64_t at = row * length + lengths[row]++;
        inputs[at] = tokens.ids[i];
        labels[at] = tokens.ids[i + 1];
        learned[at] = tokens.learned[i + 1];
        if (learned[at] && labels[at] < tokenizer.size()) bytes[row] += tokenizer.token_bytes(tokens.ids[i + 1]);
      }
    }
  }
  return batch;
}

std::string PackedConversations::locate(int64_t source, guards::Location location) const {
  int64_t position = location.column;
  for (const int64_t index : rows_.at(source)) {
    const auto& [file, entry, positions] = conversations_[index];
    if (position < positions) return concat(file->place(*entry), ", token ", position + (location.is_label ? 1 : 0));
    position -= positions;
  }
  return "the padding after the row's conversations";
}

std::string PackedConversations::fingerprint() const {
  std::string digests;
  const chat::RenderedFile* last = nullptr;
  for (const Conversation& conversation : conversations_) {
    if (std::exchange(last, conversation.file.get()) != conversation.file.get()) digests += last->fingerprint();
  }
  return digests;
}

}  // namespace keel::tasks::lm
