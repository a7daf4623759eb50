#include "ops/documents.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "kernels/attention/attention.hpp"

namespace keel::ops {
namespace {

/// Row numbers are 32 bits wide in the kernels; offsets in memory are 64.
void require_row_count(int64_t batch, int64_t length) {
  require(batch > 0 && length > 0 && batch <= kernels::kAllKeys / length, "attention takes 1 to ", kernels::kAllKeys,
          " tokens at a time, not ", batch, " sequences of ", length);
}

}  // namespace

Documents::Documents(int64_t batch, int64_t length, at::Tensor offsets)
    : batch_(batch), length_(length), tokens_(batch * length), capacity_(length), offsets_(std::move(offsets)) {}

Documents Documents::plain(int64_t batch, int64_t length, c10::Device device) {
  require_row_count(batch, length);
  return {batch, length, at::arange(0, batch * length + 1, length, at::dtype(at::kInt).device(device))};
}

at::Tensor Documents::broken_ends(const at::Tensor& ends, int64_t length) {
  at::Tensor lowest = at::constant_pad_nd(ends.slice(1, 0, -1), {1, 0});
  lowest.select(1, -1).fill_(length);
  return (ends < lowest) | (ends > length);
}

Documents Documents::packed(const at::Tensor& ends, int64_t length) {
  require(ends.dim() == 2 && ends.size(1) > 0, "document ends must be [batch, n], found ", ends.sizes());
  const int64_t batch = ends.size(0);
  require_row_count(batch, length);
  const at::Tensor safe = ends.masked_fill(broken_ends(ends, length).any(1, true), length);
  const at::Tensor starts = at::arange(0, batch * length, length, ends.options()).unsqueeze(1);
  return {batch, length, at::constant_pad_nd((safe + starts).flatten(), {1, 0}).to(at::kInt)};
}

Documents Documents::cached(int64_t batch, int64_t length, const at::Tensor& position, int64_t capacity) {
  require(length <= capacity, length, " tokens do not fit a cache of ", capacity);
  require(position.scalar_type() == at::kInt && (position.dim() == 0 || position.sizes() == at::IntArrayRef{batch}),
          "the cache's position must be int32, one for all or for each sequence");
  require_row_count(batch, capacity);
  Documents documents = plain(batch, length, position.device());
  documents.cache_position_ = position.expand({batch});
  documents.capacity_ = capacity;
  return documents;
}

Documents Documents::cached(const std::vector<int64_t>& lengths, const at::Tensor& position, int64_t capacity) {
  Documents documents = cached(std::ssize(lengths), std::ranges::max(lengths), position, capacity);
  if (std::ranges::min(lengths) == documents.length_) return documents;
  std::vector<int32_t> offsets{0};
  for (const int64_t length : lengths) offsets.push_back(offsets.back() + static_cast<int32_t>(length));
  documents.offsets_ = at::tensor(offsets).to(position.device());
  documents.length_ =
      std::max<int64_t>(documents.length_, 2);  // The decoding kernels expect a token in every sequence.
  documents.tokens_ = offsets.back();
  documents.lengths_ = lengths;
  return documents;
}

Documents Documents::sequence(int64_t index) const {
  return cached(1, lengths_.at(index), cache_position_[index], capacity_);
}

const at::Tensor& Documents::numbers() const {
  if (!numbers_.defined())
    numbers_ = at::searchsorted(offsets_.slice(0, 1), at::arange(tokens(), offsets_.options()), false, true);
  return numbers_;
}

const at::Tensor& Documents::key_starts() const {
  if (key_starts_.defined()) return key_starts_;
  if (!is_cached()) return key_starts_ = offsets_.index_select(0, numbers()).to(at::kLong);
  if (!lengths_.empty()) return key_starts_ = numbers() * capacity_;
  const at::Tensor starts = at::arange(0, batch_ * capacity_, capacity_, offsets_.options().dtype(at::kLong));
  return key_starts_ = starts.unsqueeze(1).expand({-1, length_}).flatten();
}

const at::Tensor& Documents::positions() const {
  if (positions_.defined()) return positions_;
  const at::TensorOptions longs = offsets_.options().dtype(at::kLong);
  if (!is_cached()) return positions_ = at::arange(tokens(), longs) - key_starts();
  if (lengths_.empty()) return positions_ = (at::arange(length_, longs) + cache_position_.unsqueeze(1)).flatten();
  return positions_ =
             at::arange(tokens(), longs) + (cache_position_ - offsets_.slice(0, 0, -1)).index_select(0, numbers());
}

}  // namespace keel::ops
