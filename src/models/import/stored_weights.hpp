#pragma once

#include "core/files.hpp"
#include "nn/state_dict.hpp"

namespace keel::models {

/// One of keel's parameters: some of a published model's tensors, one below the other.
struct Stacked {
  struct Part {
    std::string name;
    int64_t rows;
  };

  std::string name;
  std::vector<Part> parts;
  bool transposed = false;  ///< That model stores [inputs, outputs].
  double offset = 0;        ///< keel's value less that model's.
};

/// The safetensors of a published model, whole or in shards. A model takes its parameters out by name and shape. What
/// is missing, spare, misshapen or not finite is an InputError.
class StoredWeights {
 public:
  /// `usual_name` gives a tensor the name that take() is asked for, or an empty one if it is no weight.
  StoredWeights(const fs::path& folder, const std::function<std::string(const std::string&)>& usual_name);

  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(name); }
  /// The type that most of the values have.
  [[nodiscard]] c10::ScalarType usual_type() const;
  /// A tied table may be stored under either name, or under both.
  void tie(const std::string& embedding, const std::string& head);

  /// With the columns of `shape`. It keeps a type of 16 bits, unless its parts differ or an offset would round it.
  nn::LazyTensor take(const Stacked& stacked, std::vector<int64_t> shape);
  void require_all_taken() const;

 private:
  std::string source_;
  nn::LazyTensors tensors_;
};

}  // namespace keel::models
