#include "diagnostics/doctor_checks.hpp"

#include <ATen/ATen.h>

#include <iostream>
#include <list>

#include "commands/job.hpp"
#include "diagnostics/kernel_cases.hpp"

namespace keel::diagnostics {
namespace {

int check_machine(const Runtime& runtime) {
  const c10::Device device = runtime.device();
  for (const auto& [name, value] : describe_environment(device)) std::cout << name << ": " << value << "\n";
  std::cout << "wsl2: "
            << (platform::is_wsl() ? "yes; there, running out of GPU memory may show as an NVML assert" : "no") << "\n";
  std::cout << "free memory: " << bytes_text(platform::memory(device, true).capacity) << "\n";
  if (device.is_cpu() && runtime.options().device == "auto" && gpu::driver_version() != "none") {
    platform::open_device("cuda");  // A driver without a usable GPU is a fault, and this says which.
  }
  const at::Tensor ones = at::ones({64, 64}, device);
  if (at::matmul(ones, ones).mean().item<double>() != 64) throw CheckError("a matrix product gives the wrong result");
  return 0;
}

int check_kernels(const std::string& check, const RuntimeOptions& options) {
  const Runtime runtime(options, at::kBFloat16);
  if (runtime.backend() == ops::Backend::reference) {
    std::cout << runtime.describe() << "\n";
    return kCheckSkipped;
  }
  const c10::Device device = runtime.device();
  const std::map<std::string, std::vector<std::pair<const char*, AttentionCase>>> groups = {
      {"dense kernels", {{"window", AttentionCase::window}, {"full (cuDNN)", AttentionCase::full}}},
      {"sparse kernels",
       {{"compressed", AttentionCase::compressed},
        {"selected", AttentionCase::selected},
        {"all three branches", AttentionCase::sparse}}},
  };
  if (!groups.contains(check)) {
    for (const c10::ScalarType dtype : {at::kBFloat16, at::kHalf})
      check_pointwise(1000, 768, at::dtype(dtype).device(device));
    std::cout << "norm, SwiGLU and RoPE agree with their references\n";
    return 0;
  }
  for (const auto& [name, which] : groups.at(check)) {
    double worst = 0;
    for (const c10::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
      const ops::Documents decoding =
          ops::Documents::cached(2, 1, at::full({}, 1500, at::dtype(at::kInt).device(device)), 2048);
      for (const ops::Documents& documents : {ops::Documents::plain(2, 1100, device), decoding}) {
        const ops::Disagreement found = compare_attention(which, {{12, 2, 64, 64}, {}, documents, dtype});
        if (found.error > ops::kKernelTolerance)
          throw CheckError(name, " in ", dtype, " is off by a relative ", found.error, " in ", found.where);
        worst = std::max(worst, found.error);
      }
    }
    std::cout << name << ": relative error " << worst << "\n" << std::flush;
  }
  return 0;
}

int check_training(const std::vector<fs::path>& configs, const RuntimeOptions& options) {
  for (const int64_t divisor : {16, 4, 1}) {
    std::list<commands::StepRunner> models;
    Strings sizes;
    for (const fs::path& file : configs) {
      Config config = Config::load(file);
      const commands::TaskSpec& task = commands::read_task(config);
      const commands::Trial trial =
          task.trial != nullptr ? task.trial(config, divisor) : commands::Trial{{}, "full size"};
      models.emplace_back(commands::Settings(Config::load(file, trial.overrides)), options);
      sizes.push_back(trial.size);
    }
    // The last step of the schedule has every feature on; taking it twice also captures the graph.
    for (int round = 0; round < 2; ++round) {
      for (commands::StepRunner& model : models) {
        for (const guards::Event& event : model.run(model.job.settings.train.steps).events) {
          if (event.action == guards::Action::stop) throw TrainingError(event.failure());
        }
      }
    }
    std::cout << "forward and backward at " << join(sizes, " and ") << "; memory peaked at "
              << bytes_text(platform::memory(models.front().job.runtime.device()).peak) << "\n"
              << std::flush;
  }
  return 0;
}

}  // namespace

int run_doctor_check(const std::string& check, const std::vector<fs::path>& configs, const RuntimeOptions& options) {
  if (check == "machine") return check_machine(Runtime(options, at::kFloat));
  if (check == "training") return check_training(configs, options);
  require(check.ends_with(" kernels"), "there is no check named '", check, "'");
  return check_kernels(check, options);
}

}  // namespace keel::diagnostics
