#include "tasks/language_model/pending_output.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "nn/safetensors.hpp"

namespace keel::tasks::lm {

PendingOutput::PendingOutput(fs::path target) : target_(std::move(target)) {
  StagedPath::sweep_abandoned(fs::absolute(target_).parent_path(), "-" + target_.filename().string());
}

void PendingOutput::stop_if_interrupted() const {
  if (const auto request = interruption_.requested()) {
    throw Error(static_cast<ExitCode>(request->exit_code),
                concat("stopped by ", request->cause, "; ", target_.string(), " was not written"));
  }
}

void PendingOutput::write_tensors(const fs::path& file, nn::LazyTensors tensors) const {
  for (auto& [name, tensor] : tensors) {
    tensor.read = [this, dtype = tensor.dtype, read = tensor.read] {
      stop_if_interrupted();
      return read().to(dtype);
    };
  }
  OutputFile output(file, OutputFile::Mode::replace);
  nn::write_safetensors(tensors, [&](std::string_view piece) { output.write(piece); });
  output.sync();
}

}  // namespace keel::tasks::lm
