#pragma once

#include <memory>

#include "core/config.hpp"
#include "nn/state_dict.hpp"

namespace keel::nn {

/// A parameter starts as normal noise.
struct Init {
  double mean = 0;
  double std = 0;
};

/// What a parameter is. The optimizer forms its groups from this, and monitors find their parameters by it.
enum class Kind { matrix, head, embedding, norm, bias, gate, buffer };

/// A hidden matrix, or the one that gives the logits.
inline bool is_matrix(Kind kind) { return kind <= Kind::head; }

class Weight;

struct Parameter {
  /// That its value takes on the device.
  [[nodiscard]] int64_t bytes() const;
  /// Its value, or the 16-bit copy that has taken its place.
  [[nodiscard]] const at::Tensor& values() const;

  std::string name;
  at::Tensor value;
  Init init;
  Kind kind = Kind::matrix;
  bool trainable = true;
  bool in_base = false;            ///< Under LoRA, all but the adapters. Checkpoints leave such a parameter out.
  std::shared_ptr<Weight> weight;  ///< If it is the matrix or the bias of a linear map.
  bool is_in_host_memory = false;
};

/// The Weights of those that have one.
std::vector<Weight*> weights_of(const std::vector<Parameter>& parameters);

/// Low-rank adaptation (Hu et al., 2021): a frozen matrix W acts as W + alpha / rank * B * A.
struct LoraConfig {
  /// Reads lora.rank and lora.alpha.
  static LoraConfig read(Config& config);

  [[nodiscard]] double scale() const { return alpha / static_cast<double>(rank); }
  /// Which of the `parts` of the linear map `name` get an adapter.
  [[nodiscard]] std::vector<int64_t> adapted(const std::string& name, int64_t parts) const;

  int64_t rank = 0;  ///< 0 for none.
  double alpha = 0;
  std::vector<int64_t> tokens;  ///< Whose rows of the embedding and of the head are trained too.
  double dropout = 0;
  /// The end of a map's name, and a part of it. If there are none, all are adapted.
  std::vector<std::pair<std::string, int64_t>> targets;
  bool base_in_nf4 = false;  ///< The matrices of the blocks.
};

/// All of a model's tensors, by name, in the order of the forward pass. Modules keep handles to their own.
/// A parameter's first value depends on the seed and its name alone, not on the device or on other parameters.
class Parameters {
 public:
  Parameters(c10::Device device, uint64_t seed, c10::ScalarType dtype = c10::kFloat)
      : device_(device), seed_(seed), dtype_(dtype) {}

  /// From here on, add() leaves the values unset: the caller will load them, or call initialize().
  void defer_initialization() { is_deferred_ = true; }
  /// From here on, add() makes parameters of a frozen base, with matrices and embeddings of `base_dtype`.
  void use_lora(const LoraConfig& lora, c10::ScalarType base_dtype);

  /// A buffer, such as a mean of the data, is never trainable.
  at::Tensor add(const std::string& name, at::IntArrayRef shape, Init init, Kind kind, bool trainable = true);
  /// The same for a linear map. Only a block's may be held in 4 bits.
  std::shared_ptr<Weight> add_matrix(const std::string& name, at::IntArrayRef shape, Init init, Kind kind,
                                     bool trainable, bool is_of_block);
  /// The Weight of a `value` that has been added.
  std::shared_ptr<Weight> weight_of(const at::Tensor& value);
  at::Tensor add_adapter(const std::string& name, at::IntArrayRef shape, Init init, Kind kind = Kind::matrix);
  /// For a frozen table of which only a few rows are read at a time.
  void move_to_host_memory(const std::string& name);
  void remove(const std::string& name);

  /// fp32, on the CPU.
  [[nodiscard]] at::Tensor initial_value(const Parameter& parameter) const;
  void initialize(const std::vector<Parameter>& parameters) const;

  [[nodiscard]] const std::vector<Parameter>& all() const { return all_; }
  [[nodiscard]] std::vector<Parameter> trainable() const;
  [[nodiscard]] ops::Tensors trainable_under(const std::string& prefix) const;
  [[nodiscard]] int64_t trainable_count() const;
  /// What a checkpoint holds.
  [[nodiscard]] TensorMap state_dict() const { return by_name(false); }
  /// The rest, which is empty without LoRA. A matrix in NF4 is there as its codes and its scales.
  [[nodiscard]] TensorMap base() const { return by_name(true); }
  /// Of whole weights, which pass through memory one at a time.
  void load_base(const LazyTensors& stored, const std::string& source) const;
  [[nodiscard]] const LoraConfig& lora() const { return lora_; }
  [[nodiscard]] uint64_t seed() const { return seed_; }
  [[nodiscard]] c10::Device device() const { return device_; }

 private:
  at::Tensor keep(Parameter parameter, at::IntArrayRef shape, c10::ScalarType dtype);
  [[nodiscard]] TensorMap by_name(bool of_base) const;

  c10::Device device_;
  uint64_t seed_;
  c10::ScalarType dtype_;
  bool is_deferred_ = false;
  LoraConfig lora_;
  c10::ScalarType base_dtype_ = c10::kFloat;
  std::vector<Parameter> all_;
};

}  // namespace keel::nn
