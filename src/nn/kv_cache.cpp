#include "nn/kv_cache.hpp"

#include <ATen/ATen.h>

#include <numeric>

#include "core/error.hpp"

namespace keel::nn {

KvCache::KvCache(const std::vector<BlockSpec>& blocks, int64_t batch, int64_t tokens, const at::TensorOptions& options)
    : batch_(batch), position_(at::zeros({}, options.dtype(at::kInt))) {
  int64_t strides = 1;
  for (const BlockSpec& block : blocks) {
    if (block.attention.has_branches()) strides = std::lcm(strides, block.attention.sparse.stride);
  }
  capacity_ = (tokens + strides - 1) / strides * strides;
  for (const BlockSpec& block : blocks) {
    const ops::HeadShape& heads = block.attention.heads;
    // Zeros, because the reference multiplies rows that it masks, and 0 * NaN is NaN.
    const auto zeros = [&](int64_t rows, int64_t branches) {
      return ops::KeyValue{at::zeros({rows, branches * heads.kv_heads, heads.key_size}, options),
                           at::zeros({rows, branches * heads.kv_heads, heads.value_size}, options)};
    };
    const bool sparse = block.attention.has_branches();
    layers_.push_back({zeros(batch * capacity_, sparse ? 3 : 1),
                       sparse ? zeros(batch * capacity_ / block.attention.sparse.stride, 1) : ops::KeyValue{}});
  }
}

ops::Documents KvCache::next(int64_t length) const {
  require(length_ + length <= capacity_, "the key/value cache holds ", capacity_, " tokens; ", length_, " and ", length,
          " more do not fit");
  return ops::Documents::cached(batch_, length, position_, capacity_);
}

void KvCache::advance(int64_t length) {
  length_ += length;
  position_.add_(length);
}

void KvCache::set_length(int64_t tokens) {
  require(0 <= tokens && tokens <= capacity_, "the key/value cache holds ", capacity_, " tokens, not ", tokens);
  length_ = tokens;
  position_.fill_(tokens);
}

ops::Tensors KvCache::tensors() const {
  ops::Tensors all;
  for (const auto& [tokens, compressed] : layers_)
    all.insert(all.end(), {tokens.k, tokens.v, compressed.k, compressed.v});
  std::erase_if(all, [](const at::Tensor& tensor) { return !tensor.defined(); });
  return all;
}

int64_t KvCache::bytes() const {
  int64_t total = 0;
  for (const at::Tensor& tensor : tensors()) total += static_cast<int64_t>(tensor.nbytes());
  return total;
}

void KvCache::copy(const at::Tensor& from, const at::Tensor& to, int64_t tokens) const {
  for (const at::Tensor& tensor : tensors()) {
    const int64_t stride = batch_ * capacity_ / tensor.size(0);
    const at::Tensor start = tensor.unflatten(0, {batch_, -1}).slice(1, 0, tokens / stride);
    start.index_copy_(0, to, start.index_select(0, from));
  }
}

}  // namespace keel::nn
