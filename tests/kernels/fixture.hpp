#pragma once

#include "diagnostics/kernel_cases.hpp"
#include "guards/checks.hpp"
#include "support/tensors.hpp"

namespace keel::testing {

inline bool emulated() { return kernels::architectures() == "emulated"; }

inline std::vector<guards::Event> events_of(guards::Checks& checks) {
  const at::Tensor packed = checks.record().pack().cpu();
  return checks.events({packed.data_ptr<double>(), static_cast<size_t>(packed.numel())});
}

/// Runs on the GPU or, in the program that emulates the kernels, on the CPU. There the sizes are smaller.
class Kernels : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (!emulated() && gpu::count() == 0) GTEST_SKIP() << "needs a GPU";
    device = platform::open_device(emulated() ? "cpu" : "cuda");
    platform::seed(device, 1);
  }

  template <typename T>
  static std::vector<T> sizes(std::vector<T> everywhere, const std::vector<T>& on_gpu) {
    if (!emulated()) everywhere.insert(everywhere.end(), on_gpu.begin(), on_gpu.end());
    return everywhere;
  }

  static void expect_agreement(diagnostics::AttentionCase which, const diagnostics::AttentionProblem& problem) {
    const ops::Disagreement found = diagnostics::compare_attention(which, problem);
    const ops::HeadShape& heads = problem.heads;
    EXPECT_LT(found.error, ops::kKernelTolerance)
        << found.where << " of case " << static_cast<int>(which) << ": " << problem.documents.batch() << " x "
        << problem.documents.length() << " tokens, heads " << heads.heads << "/" << heads.kv_heads << " of "
        << heads.key_size << ", window " << problem.sparse.window << ", " << problem.dtype;
    if (found.error < worst) return;
    worst = found.error;
    RecordProperty("worst_relative_error", concat(worst, " in ", found.where, " at ", problem.documents.length(),
                                                  " tokens, ", heads.heads, " heads"));
  }

  void TearDown() override { worst = 0; }

  [[nodiscard]] bool lacks_fp8() const { return !emulated() && gpu::properties(device).capability < 89; }

  [[nodiscard]] ops::Documents plain(int64_t batch, int64_t length) const {
    return ops::Documents::plain(batch, length, device);
  }

  c10::Device device = c10::kCPU;
  static inline double worst = 0;
};

}  // namespace keel::testing

#define KEEL_ON_KERNELS(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(0), [](const auto&) { return emulated() ? "Emulated" : "Gpu"; })
