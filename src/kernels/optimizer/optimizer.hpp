#pragma once

#include "kernels/pointwise/fp8.hpp"

// Passes over many tensors in one launch. Those are contiguous and aligned, and any of size 0 is passed over.
namespace keel::kernels {

inline constexpr int kMaxAdamWTensors = 64;

/// A matrix with its copy in both layouts of E4M3. Its sizes are multiples of 16, and the target has no limit.
struct Fp8Copy {
  const float* values = nullptr;
  int rows = 0;
  int width = 0;
  Fp8Target target;              ///< Its amax starts at 0.
  float* used_factor = nullptr;  ///< That of the bytes which AdamW has written. It starts at 0.
};

struct Fp8Copies {
  Fp8Copy at[kMaxAdamWTensors];
};

/// Measures and converts each.
void write_fp8_copies(const Fp8Copies& copies, Stream stream);

/// ops/adamw.hpp explains the fields.
struct AdamWStep {
  struct Tensor {
    float* value = nullptr;
    const void* gradient = nullptr;
    float* first_moment = nullptr;
    float* second_moment = nullptr;
    uint16_t* copy = nullptr;  ///< Optional.
    int64_t size = 0;
  };

  Element element = Element::bf16;
  float first_rate = 0;  ///< 1 - beta1
  float second_rate = 0;
  float epsilon = 0;
  float weight_decay = 0;
  const float* divisor = nullptr;
  const float* lr = nullptr;
  const float* count = nullptr;
  const float* rejected = nullptr;
  Tensor tensors[kMaxAdamWTensors];
};

void adamw(const AdamWStep& problem, Stream stream);

/// The same where each tensor has one of the `copies`, which ends as write_fp8_copies() would leave it. The
/// gradients may then be in bf16.
void adamw_with_fp8_copies(const AdamWStep& problem, const Fp8Copies& copies, bool narrow_gradients, Stream stream);

inline constexpr int kMaxNormedTensors = 128;
inline constexpr int kValuesOfNormPart = 8192;

/// The Euclidean norm of each tensor.
struct Norms {
  struct Tensor {
    const float* values = nullptr;
    int64_t size = 0;
    bool holds_pairs = false;  ///< Each of those is two values in bf16.
  };

  int count = 0;
  Tensor tensors[kMaxNormedTensors];
  float* parts = nullptr;  ///< Room for one value per kValuesOfNormPart that a tensor has begun.
  float* results = nullptr;
};

void norms(const Norms& problem, Stream stream);

}  // namespace keel::kernels
