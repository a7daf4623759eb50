#pragma once

#include "nn/state_dict.hpp"

// A piece is a stretch of a flattened tensor, which one of several ranks holds. Its name says which: that of the whole,
// an @, and a JSON list of its first index and the whole's shape.
namespace keel::nn {

std::string piece_name(const std::string& whole, at::IntArrayRef shape, int64_t first);
inline bool is_piece(const std::string& name) { return name.find('@') != std::string::npos; }

/// `tensors` with their pieces put together. Throws an InputError unless those fit.
LazyTensors assembled(const LazyTensors& tensors, const std::string& source);

/// Like load_state_dict(), but `targets` may hold pieces, and leave out some of the `stored` tensors.
void load_pieces(const TensorMap& targets, const LazyTensors& stored, const std::string& source);

}  // namespace keel::nn
