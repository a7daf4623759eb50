#pragma once

#include <string_view>

#include "core/files.hpp"
#include "nn/state_dict.hpp"

// Hugging Face's safetensors format: the length of a JSON header, the header, then each tensor's bytes.
namespace keel::nn {

/// Hands the file to `write` in pieces, with one tensor in memory at a time.
void write_safetensors(const LazyTensors& tensors, const std::function<void(std::string_view)>& write);
std::string to_safetensors(const TensorMap& tensors);

/// Each read gives a new CPU tensor. Throws an InputError that names `source` for anything malformed.
LazyTensors open_safetensors(const std::shared_ptr<const MappedFile>& file, const std::string& source);
/// The same, all at once.
TensorMap from_safetensors(std::string_view bytes, const std::string& source);

/// Copies `stored` to `target`. From an open file it goes piece by piece, without a whole copy on the host.
void read_into(const at::Tensor& target, const LazyTensor& stored);

}  // namespace keel::nn
