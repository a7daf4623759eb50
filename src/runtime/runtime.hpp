#pragma once

#include "nn/pass.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "platform/device.hpp"
#include "runtime/options.hpp"

namespace keel {

const char* precision_name(c10::ScalarType precision);

/// Versions, GPU and driver. Take them before anything fails.
std::vector<std::pair<std::string, std::string>> describe_environment(c10::Device device);

/// RuntimeOptions, resolved against this machine. It opens the device, and holds LibTorch's modes while it lives.
class Runtime {
 public:
  /// Throws an InputError if the options ask for what this machine or precision cannot give.
  /// Without a `precision` it is bf16 on a GPU that has it, and else fp32.
  Runtime(const RuntimeOptions& options, std::optional<c10::ScalarType> precision);

  /// For a model that the kernels do not take.
  void use_reference(const std::string& reason);

  [[nodiscard]] const RuntimeOptions& options() const { return options_; }
  [[nodiscard]] c10::Device device() const { return device_; }
  [[nodiscard]] c10::ScalarType precision() const { return precision_; }
  [[nodiscard]] ops::Backend backend() const { return backend_; }
  [[nodiscard]] const char* backend_name() const { return backend_ == ops::Backend::reference ? "reference" : "cuda"; }
  [[nodiscard]] bool uses_graphs() const { return why_no_graphs_.empty(); }
  /// Whether the options themselves make a step wait for the device.
  [[nodiscard]] bool synchronises() const { return options_.detect_anomaly || backend_ == ops::Backend::checked; }

  [[nodiscard]] nn::Pass pass(bool training) const { return {backend_, precision_, training}; }
  [[nodiscard]] ops::AutocastState autocast() const {
    return {device_.type(), precision_, !options_.no_autocast_cache};
  }

  /// One line: device, precision, backend and graphs, with the reason for each that is not the fastest.
  [[nodiscard]] std::string describe() const;

 private:
  RuntimeOptions options_;
  c10::Device device_;
  c10::ScalarType precision_;
  ops::Backend backend_ = ops::Backend::reference;
  std::string why_reference_;
  std::string why_no_graphs_;
  platform::NumericMode numeric_mode_;
  ops::AnomalyDetection anomaly_detection_;
};

}  // namespace keel
