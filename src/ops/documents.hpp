#pragma once

#include <ATen/core/Tensor.h>

namespace keel::ops {

/// How `batch * length` tokens, laid end to end, divide into documents that do not see each other. The factories are
/// the only way to make one, so its offsets are always safe for a kernel to follow.
class Documents {
 public:
  /// One document per sequence.
  static Documents plain(int64_t batch, int64_t length, c10::Device device);

  /// Several per sequence. `ends` is [batch, n]: where each document of a sequence ends, never falling, the last at
  /// `length`. A sequence that breaks this rule (see `broken_ends`) becomes one document.
  static Documents packed(const at::Tensor& ends, int64_t length);

  /// [batch, n]: the entries of `ends` that break the rule.
  static at::Tensor broken_ends(const at::Tensor& ends, int64_t length);

  /// The next `length` tokens of sequences whose keys lie in a cache of `capacity` rows each. `position` is int32 on
  /// the device, one for all or [batch]: how many tokens came before.
  static Documents cached(int64_t batch, int64_t length, const at::Tensor& position, int64_t capacity);

  /// The same with a length for each sequence, which may be 0. Only the kernels attend to such ragged tokens at once;
  /// the reference takes each sequence() by itself.
  static Documents cached(const std::vector<int64_t>& lengths, const at::Tensor& position, int64_t capacity);
  [[nodiscard]] Documents sequence(int64_t index) const;
  /// Empty unless they are ragged.
  [[nodiscard]] const std::vector<int64_t>& lengths() const { return lengths_; }

  [[nodiscard]] int64_t batch() const { return batch_; }
  /// No sequence is longer.
  [[nodiscard]] int64_t length() const { return length_; }
  [[nodiscard]] int64_t tokens() const { return tokens_; }
  [[nodiscard]] bool is_packed() const { return offsets_.size(0) != batch_ + 1; }
  [[nodiscard]] bool is_cached() const { return cache_position_.defined(); }
  /// Key rows per sequence.
  [[nodiscard]] int64_t capacity() const { return capacity_; }

  /// int32 [documents + 1].
  [[nodiscard]] const at::Tensor& offsets() const { return offsets_; }
  /// int32 [batch], with any stride.
  [[nodiscard]] const at::Tensor& cache_position() const { return cache_position_; }

  // Each of these is int64 [tokens], computed on first use.
  /// The number of each token's document.
  [[nodiscard]] const at::Tensor& numbers() const;
  /// Each token's position in its document.
  [[nodiscard]] const at::Tensor& positions() const;
  /// The key row of the first token of each token's document.
  [[nodiscard]] const at::Tensor& key_starts() const;

 private:
  Documents(int64_t batch, int64_t length, at::Tensor offsets);

  int64_t batch_;
  int64_t length_;
  int64_t tokens_;
  int64_t capacity_;
  std::vector<int64_t> lengths_;
  at::Tensor offsets_;
  at::Tensor cache_position_;
  mutable at::Tensor numbers_;
  mutable at::Tensor positions_;
  mutable at::Tensor key_starts_;
};

}  // namespace keel::ops
