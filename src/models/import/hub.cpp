#include "models/import/hub.hpp"

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/process.hpp"
#include "core/python.hpp"
#include "core/resources.hpp"

namespace keel::models {

fs::path model_folder(const std::string& name) {
  constexpr PythonPackage kHub{"huggingface_hub", "downloading a model needs huggingface_hub",
                               "pip install huggingface_hub"};
  if (fs::is_directory(name)) return name;
  // A name that begins with one of the user's folders is a mistyped path, and is not sent anywhere.
  const bool is_hub_name = std::ranges::count(name, '/') <= 1 && !name.empty() && !is_one_of(name[0], "./~") &&
                           !fs::exists(name.substr(0, name.find('/')));
  require(is_hub_name, "there is no folder ", name, "; expected a run, a Hugging Face folder, or a name on the hub");
  const Strings command = python_command(resource("src/models/import/download.py").value(), kHub) + Strings{name};
  const ChildResult result = Child(command, -1, /*shows_progress=*/true).wait();
  require(result.exit_code == 0, "there is no folder ", name, ", and ",
          result.out.empty() ? "its download was stopped" : result.out);
  return result.out;
}

}  // namespace keel::models
