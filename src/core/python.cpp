#include "core/python.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <sstream>

#include "core/process.hpp"

namespace keel {
namespace {

/// It takes a folder of packages and a script, and keeps the working folder's files from standing in for modules.
constexpr const char* kLauncher =
    "import sys; sys.path[:] = filter(None, [sys.argv.pop(1), *sys.path]); exec(sys.argv.pop(1))";

/// The folder that holds torch/lib/libc10.so, and in a wheel's installation Jinja2 too.
std::string torch_packages() {
  void* library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
  link_map* loaded = nullptr;
  if (library == nullptr || dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) return "";
  const fs::path torch = fs::canonical(loaded->l_name).parent_path().parent_path();
  return fs::exists(torch / "__init__.py") ? torch.parent_path().string() : "";
}

}  // namespace

Strings python_command(std::string_view script, const PythonPackage& package) {
  const std::string probe =
      concat("import importlib.util; sys.exit(not importlib.util.find_spec('", package.module, "'))");
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const fs::path python = fs::path(folder) / "python3";
    if (python.is_relative() || access(python.c_str(), X_OK) != 0) continue;
    const Strings launch{python, "-c", kLauncher, package.comes_with_torch ? torch_packages() : ""};
    if (Child(launch + Strings{probe}).wait().exit_code == 0) return launch + Strings{std::string(script)};
  }
  throw InputError(package.need, ", and no python3 on the PATH has it. Install it with ", package.install);
}

}  // namespace keel
