#include "errors/error_catalog.hpp"

#include <nlohmann/json.hpp>

#include <fstream>

#include "errors/diagnose.hpp"
#include "support/files.hpp"

namespace keel::testing {
namespace {

std::string explained_cause(const std::string& message) {
  const auto known = errors::recognize_error(message);
  return known && known->shows_cause ? known->name : "unknown";
}

TEST(ErrorCatalog, GetsNoReportOfTheDevelopmentHalfWrong) {
  std::ifstream file(source_path("tests/fixtures/errors/development.jsonl"));
  int right = 0;
  Strings unknown;
  for (std::string line; std::getline(file, line);) {
    const auto report = nlohmann::json::parse(line);
    const std::string message = report.at("message");
    if (explained_cause(message) == "unknown") {
      unknown.push_back(message);
    } else {
      EXPECT_EQ(explained_cause(message), report.at("cause").get<std::string>()) << message;
      ++right;
    }
  }
  EXPECT_EQ(right, 27);
  EXPECT_THAT(unknown,
              ::testing::ElementsAre(HasSubstr("CUDNN_STATUS_NOT_INITIALIZED"),
                                     HasSubstr("CUDNN_STATUS_EXECUTION_FAILED"), HasSubstr("ncclSystemError")));
}

TEST(ErrorCatalog, JudgesTheErrorAndNotItsTrailer) {
  const std::vector<std::pair<std::string, std::string>> causes = {
      {"an illegal memory access was encountered", "illegal_access"},
      {"uncorrectable ECC error encountered", "hardware_fault"},
      {"no kernel image is available for execution on the device", "wrong_architecture"},
      {"invalid device ordinal", "invalid_device"},
      {"device-side assert triggered", "device_assert"},
      {"unknown error", "unknown"}};
  for (const char* trailer :
       {"Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.",
        "Device-side assertions were explicitly omitted for this error check; the error probably arose while "
        "initializing the DSA handlers."}) {
    for (const auto& [error, cause] : causes)
      EXPECT_EQ(explained_cause(concat("CUDA error: ", error, "\n", trailer)), cause) << error;
  }
}

TEST(ErrorCatalog, TellsLookalikesApart) {
  const std::string gemm = "CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasGemmEx(handle, opa, opb, m, n, k, a, ";
  const std::string timeout = "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)\n";
  const std::vector<std::pair<std::string, std::string>> causes = {
      {gemm + "CUDA_R_16BF, lda)`", "unsupported_dtype"},
      {gemm + "CUDA_R_16F, lda)`", "unknown"},
      {"cuDNN error: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH", "library_mismatch"},
      {timeout, "collective_timeout"},
      {timeout + "[rank0]: CUDA out of memory. Tried to allocate 2.00 GiB", "out_of_memory"},
      {"A GPU with CUDA capability sm_120 is not compatible with the current PyTorch installation.",
       "wrong_architecture"},
      {"expected scalar type Half but found Float", "dtype_mismatch"},
      {"Input type (torch.cuda.HalfTensor) and weight type (torch.cuda.FloatTensor) should be the same",
       "dtype_mismatch"},
      {"Input type (torch.cuda.FloatTensor) and weight type (torch.FloatTensor) should be the same", "unknown"},
      {"size mismatch for head.bias: copying a param with shape torch.Size([8]) from checkpoint",
       "checkpoint_mismatch"},
      {"nvmlInit_v2() failed: Driver/library version mismatch", "driver"}};
  for (const auto& [message, cause] : causes) EXPECT_EQ(explained_cause(message), cause) << message;
}

TEST(ErrorCatalog, KnowsTheKinOfItsCauses) {
  const std::vector<std::pair<std::string, std::string>> causes = {
      {"safetensors_rust.SafetensorError: Error while deserializing header: HeaderTooLarge", "damaged_file"},
      {"SafetensorError: Error while deserializing header: incomplete metadata, file not fully covered",
       "damaged_file"},
      {"_pickle.UnpicklingError: invalid load key, 'v'.", "damaged_file"},
      {"ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister", "library_mismatch"},
      {"flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "library_mismatch"},
      {"libstdc++.so.6: version `GLIBCXX_3.4.30' not found", "library_mismatch"},
      {"DefaultCPUAllocator: not enough memory: you tried to allocate 9663676416 bytes.", "out_of_memory"},
      {"Unable to allocate 7.45 GiB for an array with shape (1000000000,)", "out_of_memory"},
      {"unable to mmap 9976 bytes from file <model.safetensors>: Cannot allocate memory (12)", "out_of_memory"}};
  for (const auto& [message, cause] : causes) EXPECT_EQ(explained_cause(message), cause) << message;
}

TEST(ErrorCatalog, TrainingReadsWhatNcclSaysBelowItsFirstLine) {
  const Failure failure = errors::diagnose(
      std::runtime_error("NCCL error in: NCCLUtils.cpp:94, invalid usage\nncclInvalidUsage: This usually reflects "
                         "invalid usage.\nLast error:\nDuplicate GPU detected : rank 0 and rank 1\n"));
  EXPECT_EQ(failure.guard, "duplicate_gpu");
  EXPECT_THAT(failure.message, HasSubstr("invalid usage: Duplicate GPU detected : rank 0 and rank 1. Two ranks"));
  EXPECT_EQ(failure.code, ExitCode::device);
}

TEST(ErrorCatalog, TrainingStillNamesABareStatus) {
  const Failure failure = errors::diagnose(std::runtime_error("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"));
  EXPECT_EQ(failure.guard, "library_failure");
  EXPECT_TRUE(failure.device_lost);
}

}  // namespace
}  // namespace keel::testing
