#include "runtime/options.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/characters.hpp"
#include "core/error.hpp"

namespace keel {

const std::vector<Switch>& switches() {
  using Options = RuntimeOptions;
  static const std::vector<Switch> all = {
      {"--no-graphs", &Options::no_graphs, "Launch each kernel by itself, not the step as one CUDA graph"},
      {"--no-amp", &Options::no_amp, "Compute in fp32, whatever train.precision says"},
      {"--no-autocast-cache", &Options::no_autocast_cache, "Cast a weight to 16 bits at each use"},
      {"--no-guards", &Options::no_guards, "Turn the guards off; fp16 still skips a step that overflows"},
      {"--deterministic", &Options::deterministic, "The same bits on every run, on a GPU too"},
      {"--detect-anomaly", &Options::detect_anomaly, "Name the operation whose derivative first returns NaN"},
      {"--launch-blocking", &Options::launch_blocking, "Wait for each kernel, so that an error shows where it happens"},
      {"--sync-debug", &Options::sync_debug, "Watch every step for a hidden wait for the device"},
      {"--poison-memory", &Options::poison_memory, "Fill new tensors with NaN, to expose reads of unwritten memory"},
      {"--check-kernels", &Options::check_kernels,
       "Report bad offsets in keel's kernels, and compare each call with its reference"},
  };
  return all;
}

std::vector<std::string> RuntimeOptions::arguments() const {
  std::vector<std::string> result;
  if (device != "auto") result.insert(result.end(), {"--device", device});
  if (backend != "auto") result.insert(result.end(), {"--backend", backend});
  if (!memory_limit.empty()) result.insert(result.end(), {"--memory-limit", memory_limit});
  for (const Switch& option : switches()) {
    if (this->*option.value) result.emplace_back(option.flag);
  }
  return result;
}

int64_t parse_bytes(const std::string& text) {
  const std::map<std::string, double> units = {{"b", 1},      {"kb", 1e3},     {"mb", 1e6},   {"gb", 1e9},
                                               {"k", 0x1p10}, {"kib", 0x1p10}, {"m", 0x1p20}, {"mib", 0x1p20},
                                               {"g", 0x1p30}, {"gib", 0x1p30}};
  double number = 0;
  std::string unit(std::from_chars(text.data(), text.data() + text.size(), number).ptr, text.data() + text.size());
  std::erase(unit, ' ');
  unit = lower_case(unit);
  require(units.contains(unit) && number > 0 && number * units.at(unit) < 0x1p62, "--memory-limit ", text,
          ": expected a size with its unit, such as 8GiB or 500MiB");
  return static_cast<int64_t>(number * units.at(unit));
}

}  // namespace keel
