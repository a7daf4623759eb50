#include "tasks/language_model/conversations.hpp"

#include <ATen/ATen.h>

#include "core/log.hpp"
#include "core/random.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kMostPairsOfARow = 64;

/// Nothing if it would not learn from each answer. Of a pair, the longer answer is cut first.
std::optional<Conversation> cut_to(Conversation whole, int64_t length) {
  if (whole.rejected > 0 && whole.size() > length) {
    const int64_t room = length + whole.stem();
    whole.positions = std::min(whole.positions, std::max(room - whole.rejected, room / 2));
    whole.rejected = room - whole.positions;
  }
  whole.positions = std::min(whole.positions, length);
  const auto learns = [&](int64_t index, int64_t positions) {
    return whole.entry[index].tokens > 0 && whole.entry[index].first_learned <= positions;
  };
  const bool is_usable = learns(0, whole.positions) && (!whole.file->has_pairs() || learns(1, whole.rejected));
  return is_usable ? std::optional(whole) : std::nullopt;
}

}  // namespace

std::vector<chat::TokenizedConversation> Conversation::read() const {
  std::vector sequences{file->read(entry[0], positions + 1)};
  if (rejected > 0) sequences.push_back(file->read(entry[1], rejected + 1));
  return sequences;
}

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
    require(file->has_pairs() == files[0]->has_pairs(), name, kMixedPreferences);
    for (size_t i = 0; i < file->entries().size(); i += file->has_pairs() ? 2 : 1) {
      const chat::RenderedFile::Entry* entry = &file->entries()[i];
      const auto add_to = [&](Tally& tally) {
        if (tally.count++ == 0) tally.first = file->place(*entry);
      };
      const Conversation whole{file, entry, int64_t{entry->tokens} - 1,
                               file->has_pairs() ? int64_t{entry[1].tokens} - 1 : 0};
      longest = std::max(longest, whole.size());
      if (whole.size() > length) add_to(cut);
      if (const std::optional<Conversation> fitted = cut_to(whole, length)) {
        usable.push_back(*fitted);
      } else {
        add_to(empty);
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
    : conversations_(std::move(conversations)),
      places_(has_pairs() ? std::min(config.max_documents, kMostPairsOfARow) : config.max_documents) {
  std::multimap<int64_t, size_t> rows_by_room;
  for (int64_t i = 0; i < size(); ++i) {
    const int64_t index = shuffled(i, size(), 0);
    const int64_t needed = conversations_[index].size();
    auto fit = rows_by_room.lower_bound(needed);
    if (fit == rows_by_room.end()) {
      fit = rows_by_room.emplace(config.sequence_length, rows_.size());
      rows_.emplace_back();
    }
    const auto [room, row] = *fit;
    rows_by_room.erase(fit);
    rows_[row].push_back(index);
    if (std::ssize(rows_[row]) < places_) rows_by_room.emplace(room - needed, row);
  }
  if (has_pairs()) reference = at::zeros({rows(), places_});
}

int64_t PackedConversations::positions() const {
  int64_t sum = 0;
  for (const Conversation& conversation : conversations_) sum += conversation.size();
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
  const auto ends_named = [&](const char* name) {
    return (batch[name] = at::full({count, places_}, length, at::kLong)).data_ptr<int64_t>();
  };
  int64_t* ends = ends_named("document_ends");
  int64_t* stem_ends = has_pairs() ? ends_named("stem_ends") : nullptr;
  int64_t* chosen_ends = has_pairs() ? ends_named("chosen_ends") : nullptr;
  if (has_pairs()) batch["reference"] = reference.index_select(0, batch.at("source"));

  for (int64_t row = 0; row < count; ++row) {
    const auto append = [&](const chat::TokenizedConversation& tokens, int64_t first) {
      for (int64_t i = first; i + 1 < std::ssize(tokens.ids); ++i) {
        const int64_t at = row * length + lengths[row]++;
        inputs[at] = tokens.ids[i];
        labels[at] = tokens.ids[i + 1];
        learned[at] = tokens.learned[i + 1];
        if (learned[at] && labels[at] < tokenizer.size()) bytes[row] += tokenizer.token_bytes(tokens.ids[i + 1]);
      }
    };
    int64_t place = row * places_;
    for (const int64_t index : rows_[sources[row]]) {
      // The row's padding belongs to its last conversation, which does not see what follows it.
      if (lengths[row] > 0) ends[place++] = lengths[row];
      const Conversation& conversation = conversations_[index];
      const std::vector<chat::TokenizedConversation> sequences = conversation.read();
      append(sequences[0], 0);
      if (stem_ends == nullptr || chosen_ends == nullptr) continue;
      stem_ends[place] = lengths[row] - conversation.positions + conversation.stem();
      chosen_ends[place] = lengths[row];
      append(sequences[1], conversation.stem());
    }
  }
  return batch;
}

std::string PackedConversations::locate(int64_t source, guards::Location location) const {
  int64_t position = location.column;
  for (const int64_t index : rows_.at(source)) {
    const Conversation& one = conversations_[index];
    if (position < one.size()) {
      const bool is_rejected = position >= one.positions;
      return concat(one.file->place(*one.entry), ", token ",
                    position + (is_rejected ? one.stem() - one.positions : 0) + (location.is_label ? 1 : 0),
                    is_rejected ? " with the rejected answer" : "");
    }
    position -= one.size();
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
