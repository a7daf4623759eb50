#include "distributed/buckets.hpp"

namespace keel::distributed {
namespace {

constexpr int64_t kAlignment = 64;  // The optimizer is slower on tensors that are not aligned.

int64_t rounded_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

struct Filling {
  BucketKind kind;
  std::vector<size_t> members;
  int64_t size = 0;
};

}  // namespace

Buckets::Buckets(const std::vector<nn::Parameter>& parameters, int64_t bucket_bytes, int shards,
                 const std::function<BucketKind(const nn::Parameter&)>& kind_of)
    : usual_bytes(bucket_bytes), are_sharded(shards > 1), places(parameters.size()) {
  std::vector<Filling> all;
  std::map<BucketKind, size_t> open;
  for (size_t i = parameters.size(); i-- > 0;) {
    const at::Tensor& value = parameters[i].value;
    const BucketKind kind = kind_of ? kind_of(parameters[i]) : BucketKind();
    const auto is_full = [&](const Filling& bucket) {
      return std::max(bucket.size, value.numel()) * value.element_size() >= bucket_bytes &&
             (kind.whole_size == 0 || bucket.members.size() % shards == 0);
    };
    if (!open.contains(kind) || is_full(all[open[kind]])) {
      open[kind] = all.size();
      all.push_back({kind});
    }
    Filling& bucket = all[open[kind]];
    places[i].offset = rounded_up(bucket.size, kAlignment);
    bucket.size = places[i].offset + value.numel();
    bucket.members.push_back(i);
  }
  std::ranges::sort(all, std::greater(), [](const Filling& bucket) { return bucket.members.back(); });
  for (const auto& [kind, own, size] : all) {
    // Whole parameters all have one stride, so a shard is so many of them.
    const int64_t unit = kind.whole_size > 0 ? rounded_up(kind.whole_size, kAlignment) : kAlignment;
    for (const size_t i : own) places[i].bucket = sizes.size();
    sizes.push_back(are_sharded ? rounded_up(size, shards * unit) : size);
    members.push_back(own);
  }
}

}  // namespace keel::distributed
