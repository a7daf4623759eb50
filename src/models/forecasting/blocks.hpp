#pragma once

#include "core/config.hpp"
#include "models/forecasting/path_cache.hpp"
#include "nn/stack.hpp"

namespace keel::forecasting {

/// Pre-norm blocks with SwiGLU, as Toto and both parts of Kronos have them. There is no final norm.
struct BlocksConfig {
  /// Reads the sizes from the keys that start with `prefix`. The rest stays as it is.
  void read_sizes(Config& config, const std::string& prefix);

  nn::BlockShape shape;  ///< Its `other_biases` are those of the feed-forward part: attention always has biases.
  int64_t heads = 0;
  bool xpos = false;  ///< Whether scores decay with distance (Sun et al., 2022), in Toto's way.
  /// Of so many blocks, the last or the first attends across series instead of along time. 0 for none.
  int64_t across_every = 0;
  bool across_first = false;
};

/// Activations are [groups * series * tokens, width]. The series of a group see each other.
struct Layout {
  int64_t groups = 0;
  int64_t series = 0;
};

/// An nn::Stack whose blocks attend along time, or across series.
class Blocks {
 public:
  Blocks(nn::Parameters& parameters, const std::string& name, const BlocksConfig& config);

  /// The residual stream after the last block, in fp32. A `cache` takes the tokens in as its history.
  at::Tensor operator()(const at::Tensor& x, Layout layout, PathCache* cache, const nn::Pass& pass) const;

  /// The same for the `slots` of each path in `cache`. A series' tokens are in order of path.
  at::Tensor extend(const at::Tensor& x, Layout layout, PathCache& cache, const PathCache::Slots& slots,
                    const nn::Pass& pass) const;

 private:
  using AlongTime = std::function<at::Tensor(const std::string& layer, const at::Tensor& q, const ops::KeyValue&)>;

  [[nodiscard]] at::Tensor run(const at::Tensor& x, Layout layout, const at::Tensor& positions,
                               const AlongTime& along_time, const nn::Pass& pass) const;

  at::Tensor frequencies_;
  at::Tensor log_decay_;  // xPos, per position, for each value of a head.
  nn::Stack stack_;
};

}  // namespace keel::forecasting
