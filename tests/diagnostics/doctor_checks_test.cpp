#include "diagnostics/doctor_checks.hpp"

#include "core/process.hpp"
#include "support/jobs.hpp"

namespace keel::testing {
namespace {

TEST(DoctorChecks, KernelsAreSkippedOnTheCpuAndAConfigIsTrained) {
  EXPECT_EQ(diagnostics::run_doctor_check("dense kernels", {}, {.device = "cpu"}), diagnostics::kCheckSkipped);
  const TempFolder folder;
  ::testing::internal::CaptureStdout();
  EXPECT_EQ(diagnostics::run_doctor_check("training", {folder.write("lm.yaml", kSmallLm)}, {.device = "cpu"}), 0);
  EXPECT_THAT(::testing::internal::GetCapturedStdout(), HasSubstr("forward and backward at 96 tokens"));
}

}  // namespace
}  // namespace keel::testing
