#include "distributed/exchange.hpp"

namespace keel::distributed {
namespace {

constexpr size_t kPieceBytes = 4 << 20;  // The store takes values of up to 8 MiB.

}  // namespace

std::vector<Message> Exchange::all_gather(const Message& own) {
  const auto key = [this, round = ++rounds_](int rank, size_t piece) {
    return concat(name_, "/", round, "/", rank, "/", piece);
  };
  const std::vector<uint8_t> bytes = Message::to_cbor(own);
  const std::vector<std::string> earlier = std::exchange(posted_, {});
  // The last piece is the first that is not full.
  for (size_t first = 0; first <= bytes.size(); first += kPieceBytes) {
    posted_.push_back(key(rank_, posted_.size()));
    store_->set(posted_.back(),
                std::vector(bytes.data() + first, bytes.data() + std::min(first + kPieceBytes, bytes.size())));
  }
  std::vector<Message> messages;
  for (int rank = 0; rank < size_; ++rank) {
    std::vector<uint8_t> whole;
    for (size_t piece = 0; whole.size() == piece * kPieceBytes; ++piece) {
      const std::vector<uint8_t> part = store_->get(key(rank, piece));
      whole.insert(whole.end(), part.begin(), part.end());
    }
    messages.push_back(Message::from_cbor(whole));
  }
  // All have written in this round, so all have read the one before.
  for (const std::string& old : earlier) store_->deleteKey(old);
  return messages;
}

}  // namespace keel::distributed
