#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDADataType.h>
#include <ATen/cuda/Exceptions.h>
#include <dlfcn.h>

#include "core/error.hpp"
#include "platform/gpu.hpp"

// From the cuBLASLt that LibTorch has loaded. Linking it could bring in the toolkit's, of another version.
#define KEEL_LT(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

namespace keel::gpu {
namespace {

constexpr size_t kWorkspaceBytes = size_t{4} << 20;
constexpr uint32_t kAlignment = 16;

template <typename Opaque>
using Owned = std::unique_ptr<Opaque, cublasStatus_t (*)(Opaque*)>;

template <typename Opaque, typename Create, typename... Arguments>
Owned<Opaque> created(Create create, cublasStatus_t (*destroy)(Opaque*), Arguments... arguments) {
  Opaque* made = nullptr;
  TORCH_CUDABLAS_CHECK(create(&made, arguments...));
  return {made, destroy};
}

template <typename Set, typename Opaque, typename Attribute, typename Value>
void set(Set setter, const Owned<Opaque>& target, Attribute attribute, const Value& value) {
  TORCH_CUDABLAS_CHECK(setter(target.get(), attribute, static_cast<const void*>(&value), sizeof(Value)));
}

/// cuBLASLt goes by columns, so it sees the transpose.
auto layout_of(const at::Tensor& x) {
  return created(KEEL_LT(cublasLtMatrixLayoutCreate), KEEL_LT(cublasLtMatrixLayoutDestroy),
                 at::cuda::ScalarTypeToCudaDataType(x.scalar_type()), x.size(1), x.size(0), x.stride(0));
}

}  // namespace

void add_fp8_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& a_scale, const at::Tensor& b,
                     const at::Tensor& b_scale, bool fast_accumulation) {
  const auto product =
      created(KEEL_LT(cublasLtMatmulDescCreate), KEEL_LT(cublasLtMatmulDescDestroy), CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto describe = KEEL_LT(cublasLtMatmulDescSetAttribute);
  set(describe, product, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(describe, product, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, b_scale.const_data_ptr());
  set(describe, product, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, a_scale.const_data_ptr());
  set(describe, product, CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(fast_accumulation));
  const auto limits = created(KEEL_LT(cublasLtMatmulPreferenceCreate), KEEL_LT(cublasLtMatmulPreferenceDestroy));
  const auto limit = KEEL_LT(cublasLtMatmulPreferenceSetAttribute);
  set(limit, limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  set(limit, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, kAlignment);
  set(limit, limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, kAlignment);

  const auto first = layout_of(b);
  const auto second = layout_of(a);
  const auto result = layout_of(sum);
  cublasLtHandle_t handle = at::cuda::getCurrentCUDABlasLtHandle();
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  TORCH_CUDABLAS_CHECK(KEEL_LT(cublasLtMatmulAlgoGetHeuristic)(
      handle, product.get(), first.get(), second.get(), result.get(), result.get(), limits.get(), 1, &best, &found));
  if (found == 0) throw DeviceError("cuBLASLt has no FP8 product of ", a.sizes(), " and ", b.sizes());
  const at::Tensor workspace = at::empty({kWorkspaceBytes}, sum.options().dtype(at::kByte));
  const float one = 1;
  TORCH_CUDABLAS_CHECK(KEEL_LT(cublasLtMatmul)(handle, product.get(), &one, b.const_data_ptr(), first.get(),
                                               a.const_data_ptr(), second.get(), &one, sum.data_ptr(), result.get(),
                                               sum.data_ptr(), result.get(), &best.algo, workspace.data_ptr(),
                                               kWorkspaceBytes, static_cast<cudaStream_t>(stream(sum.device()))));
}

}  // namespace keel::gpu
