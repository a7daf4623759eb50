#pragma once

#include "core/files.hpp"

namespace keel::models {

/// `name` if it is a folder. Otherwise it is a model on the Hugging Face hub, whose folder in the hub's cache is filled
/// first if need be. Throws an InputError if it is neither.
fs::path model_folder(const std::string& name);

}  // namespace keel::models
