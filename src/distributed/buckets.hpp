#pragma once

#include "nn/parameters.hpp"

namespace keel::distributed {

/// What decides which parameters may share a bucket, where the ranks divide each bucket among them.
struct BucketKind {
  auto operator<=>(const BucketKind&) const = default;

  bool is_narrow = false;  ///< The ranks gather its values in 16 bits.
  int64_t whole_size = 0;  ///< If not 0, the size of each parameter, which must lie on one rank.
};

/// Where parameters lie in flat buffers. Those are in the order in which a backward pass completes them.
struct Buckets {
  struct Place {
    size_t bucket = 0;
    int64_t offset = 0;
  };

  /// `parameters` are in the order of the forward pass. Each bucket's size is a multiple of the number of `shards`.
  Buckets(const std::vector<nn::Parameter>& parameters, int64_t bucket_bytes, int shards = 1,
          const std::function<BucketKind(const nn::Parameter&)>& kind_of = {});

  int64_t usual_bytes;
  bool are_sharded;
  std::vector<Place> places;
  std::vector<int64_t> sizes;
  std::vector<std::vector<size_t>> members;
};

}  // namespace keel::distributed
