#pragma once

#include "core/strings.hpp"

namespace keel {

/// A Python package that one of keel's scripts imports.
struct PythonPackage {
  const char* module;
  const char* need;     ///< Such as "growing trees needs scikit-learn".
  const char* install;  ///< How to get it.
  bool comes_with_torch = false;
};

/// The command that runs `script`, to which its arguments are added. The interpreter is the first python3 on the PATH
/// that has the `package`, since a system's own often comes after a user's. If none has, it throws an InputError.
Strings python_command(std::string_view script, const PythonPackage& package);

}  // namespace keel
