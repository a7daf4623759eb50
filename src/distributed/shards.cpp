#include "distributed/shards.hpp"

#include <ATen/ATen.h>

#include "nn/pieces.hpp"
#include "nn/weight.hpp"
#include "ops/checks.hpp"

namespace keel::distributed {
namespace {

/// Only a block's maps and the tables are always read through their Weight, and in 16 bits.
BucketKind kind_of(const Shards::Rules& rules, const nn::Parameter& parameter) {
  const bool is_table = parameter.kind == nn::Kind::embedding || parameter.kind == nn::Kind::head;
  return {rules.narrow && parameter.weight && (parameter.weight->allows_fp8 || is_table),
          rules.stays_whole(parameter) ? parameter.value.numel() : 0};
}

}  // namespace

Shards::Shards(ProcessGroup& group, const std::vector<nn::Parameter>& parameters, const Rules& rules)
    : group_(group),
      buckets_(parameters, rules.bucket_bytes, group.world_size(), std::bind_front(kind_of, std::cref(rules))) {
  std::vector<int64_t> wholes;
  for (size_t bucket = 0; bucket < buckets_.sizes.size(); ++bucket) {
    const nn::Parameter& member = parameters[buckets_.members[bucket].front()];
    const BucketKind kind = kind_of(rules, member);
    divide(bucket, parameters, kind, kind.is_narrow ? *rules.narrow : member.value.scalar_type(), wholes);
  }
  wholes_ = at::tensor(wholes, at::kLong).to(gathered_.front().device());
}

void Shards::divide(size_t bucket, const std::vector<nn::Parameter>& parameters, const BucketKind& kind,
                    c10::ScalarType type, std::vector<int64_t>& wholes) {
  const at::Tensor flat = at::zeros({buckets_.sizes[bucket]}, parameters.front().value.options().dtype(type));
  gathered_.push_back(flat);
  const int64_t part = flat.size(0) / group_.world_size();
  const int64_t start = part * group_.rank();
  for (const size_t i : buckets_.members[bucket]) {
    const nn::Parameter& parameter = parameters[i];
    const at::Tensor value = parameter.value.detach();
    const int64_t offset = buckets_.places[i].offset;
    // Each has its own version, which a write to its neighbours must not raise.
    const auto room = [&](int64_t first, at::IntArrayRef shape) {
      return flat.narrow(0, offset + first, c10::multiply_integers(shape)).view(shape).variable_data();
    };
    group_.broadcast(value);
    if (kind.is_narrow) {
      parameter.weight->copy_into(room(0, value.sizes()));
      parameter.weight->keep_only_the_copy();
    } else {
      parameter.value.set_data(room(0, value.sizes()).copy_(value));
      if (parameter.weight) wide_weights_.push_back(parameter.weight.get());
    }

    const int64_t first = std::max<int64_t>(start - offset, 0);
    const int64_t count = std::min(start + part - offset, value.numel()) - first;
    if (count <= 0) continue;
    nn::Parameter piece{nn::piece_name(parameter.name, value.sizes(), first),
                        room(first, kind.whole_size > 0 ? value.sizes() : at::IntArrayRef(count)),
                        {},
                        parameter.kind};
    if (kind.is_narrow) {
      const at::Tensor copy = piece.value;
      piece.value = value.flatten().narrow(0, first, count).view_as(copy).clone();
      piece.weight = std::make_shared<nn::Weight>(piece.value);
      piece.weight->copy_into(copy);
    }
    own_.push_back(piece);
    own_places_.push_back({bucket, offset + first - start});
    wholes.push_back(static_cast<int64_t>(i));
  }
}

ops::Tensors Shards::own_gradients(const ops::Tensors& parts) const {
  ops::Tensors gradients;
  for (size_t i = 0; i < own_.size(); ++i) {
    const auto [bucket, offset] = own_places_[i];
    gradients.push_back(parts[bucket].narrow(0, offset, own_[i].value.numel()).view_as(own_[i].value));
  }
  return gradients;
}

at::Tensor Shards::norms(const ops::Tensors& own) const {
  const at::Tensor squares = at::zeros({std::ssize(buckets_.places)}, wholes_.options().dtype(at::kDouble));
  if (!own.empty()) squares.index_add_(0, wholes_, ops::norms(own, ops::Backend::reference).to(at::kDouble).square());
  group_.all_reduce(squares);
  return squares.sqrt().to(at::kFloat);
}

void Shards::gather() const {
  std::vector<std::function<void()>> waits;
  waits.reserve(gathered_.size());
  for (const at::Tensor& flat : gathered_) waits.push_back(group_.start_all_gather(flat));
  for (const auto& wait : waits) wait();
  for (nn::Weight* weight : wide_weights_) weight->invalidate_copy();
  nn::Weight::refresh_copies(wide_weights_);
}

}  // namespace keel::distributed
