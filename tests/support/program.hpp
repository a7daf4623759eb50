#pragma once

#include <nlohmann/json.hpp>

#include <chrono>
#include <sstream>
#include <thread>

#include "core/strings.hpp"
#include "support/files.hpp"

namespace keel::testing {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::StartsWith;
using Json = nlohmann::json;

/// Only a hung program takes this long.
inline constexpr double kPatienceSeconds = 600;

/// Dropout, latent noise and scheduled sampling are all on.
inline constexpr const char* kTinyVae = R"(task: formula_vae
data: {synthetic_rows: 300}
model: {width: 32, heads: 1, layers: 1, encoder_layers: 1, feed_forward: 64, latent: 16, memory_tokens: 4, window: 6,
        max_elements: 5, max_digits: 4, max_tokens: 18, dropout: 0.1}
scheduled_sampling: {schedule: constant, final_ratio: 0.5}
train: {steps: 6, batch_size: 4, eval_batch_size: 64, warmup_steps: 2, lr: 3e-3, log_every: 1}
)";

inline constexpr const char* kTinyLm = R"(task: language_model
data: {synthetic_documents: 50, sequence_length: 80, validation_tokens: 160}
model: {width: 32, heads: 2, kv_heads: 1, head_size: 32, layers: 1, window: 16, nsa: {span: 16, stride: 8, selected: 3}}
train: {steps: 6, batch_size: 2, warmup_steps: 2, lr: 3e-3, log_every: 1}
)";

inline Strings words_of(const std::string& text) {
  std::istringstream in(text);
  return {std::istream_iterator<std::string>(in), {}};
}

inline Strings lines_of(const std::string& text) {
  std::istringstream in(text);
  Strings lines;
  for (std::string line; std::getline(in, line);) lines.push_back(line);
  return lines;
}

inline std::vector<Json> json_lines(const std::string& text) {
  std::vector<Json> objects;
  for (const std::string& line : lines_of(text)) objects.push_back(Json::parse(line));
  return objects;
}

inline Strings project_keys(const Json& object) {
  Strings keys;
  for (const auto& item : object.items()) keys.push_back(item.key());
  return keys;
}

/// "bad-token" as "BadToken", for the name of a test.
inline std::string camel_case(const std::string& text) {
  std::string name;
  bool begins_word = true;
  for (const unsigned char letter : text) {
    if (std::isalnum(letter) != 0) name += static_cast<char>(begins_word ? std::toupper(letter) : letter);
    begins_word = std::isalnum(letter) == 0;
  }
  return name;
}

/// Whether the program ended with `code`, and wrote each of `phrases` to standard error.
inline ::testing::AssertionResult exits(const ChildResult& result, int code, const Strings& phrases = {}) {
  const auto failure = [&](const std::string& problem) {
    return ::testing::AssertionFailure() << problem << "\nstandard output:\n"
                                         << result.out << "standard error:\n"
                                         << result.err;
  };
  if (result.exit_code != code) return failure(concat("exit code ", result.exit_code, ", expected ", code));
  for (const std::string& phrase : phrases) {
    if (result.err.find(phrase) == std::string::npos) return failure("standard error lacks: " + phrase);
  }
  return ::testing::AssertionSuccess();
}

template <typename Condition>
bool eventually(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(120);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

/// Runs keel as a user would, in a fresh folder that holds vae.yaml and lm.yaml. Paths are relative to that folder.
class Program : public ::testing::Test {
 protected:
  Program() {
    folder.write("vae.yaml", kTinyVae);
    folder.write("lm.yaml", kTinyLm);
  }

  void SetUp() override {
    const bool has_gpu = KEEL_WITH_CUDA != 0 && (fs::exists("/dev/nvidiactl") || fs::exists("/dev/dxg"));
    if (on_gpu() && !has_gpu) GTEST_SKIP() << "needs a GPU and a CUDA build";
  }

  /// The test's name decides, as it does for its label.
  static bool on_gpu() {
    const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
    return concat(test.test_suite_name(), test.name()).find("Gpu") != std::string::npos;
  }

  static std::string device() { return on_gpu() ? " --device cuda" : " --device cpu"; }
  [[nodiscard]] virtual fs::path program() const { return own_executable().parent_path().parent_path() / "keel"; }

  /// The arguments are the words of `line`, then each of `verbatim`.
  [[nodiscard]] Strings command(const std::string& line, const Strings& verbatim = {}) const {
    Strings all = words_of("env -u CUDA_LAUNCH_BLOCKING -u TORCH_USE_CUDA_DSA -C");
    all.insert(all.end(), {folder.path(), "KEEL_CACHE=" + (folder / "cache").string(), "OMP_NUM_THREADS=1"});
    for (const Strings& part : {prefix, {program()}, words_of(line), verbatim})
      all.insert(all.end(), part.begin(), part.end());
    return all;
  }

  [[nodiscard]] ChildResult keel(const std::string& line, const Strings& verbatim = {}) const {
    return Child(command(line, verbatim)).wait(kPatienceSeconds);
  }

  /// The arguments that train `task` ("vae" or "lm") on the test's device. On a GPU the precision is bf16, unless
  /// `more` sets it.
  static std::string training(const std::string& task, const std::string& run, const std::string& more = "") {
    const bool bf16 = on_gpu() && more.find("train.precision") == std::string::npos;
    return concat("train ", task, ".yaml --out ", run, device(), bf16 ? " --set train.precision=bf16 " : " ", more);
  }

  [[nodiscard]] ChildResult train(const std::string& task, const std::string& run, const std::string& more = "") const {
    return keel(training(task, run, more));
  }

  [[nodiscard]] bool has(const std::string& path) const { return fs::exists(folder / path); }
  [[nodiscard]] std::string text(const std::string& path) const { return read_file(folder / path); }
  [[nodiscard]] Json json(const std::string& path) const { return Json::parse(text(path)); }
  [[nodiscard]] std::vector<Json> events(const std::string& run) const {
    return json_lines(text(run + "/events.jsonl"));
  }

  /// In order, and without hidden files.
  [[nodiscard]] Strings files_in(const std::string& path) const {
    Strings names;
    for (const auto& entry : fs::directory_iterator(folder / path)) names.push_back(entry.path().filename());
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
    std::ranges::sort(names);
    return names;
  }

  /// The lines of metrics.jsonl, without the figures that depend on the clock or on the process.
  [[nodiscard]] std::vector<Json> metrics(const std::string& run) const {
    std::vector<Json> lines = json_lines(text(run + "/metrics.jsonl"));
    for (Json& line : lines) {
      for (const char* figure : {"tokens_s", "rows_s", "tflops", "mfu", "peak_gib"}) line.erase(figure);
    }
    return lines;
  }

  [[nodiscard]] std::vector<double> losses(const std::string& run) const {
    std::vector<double> values;
    for (const Json& line : metrics(run)) values.push_back(line.at("loss"));
    return values;
  }

  /// The checksums of a checkpoint's files: equal for two checkpoints only if all their bits are.
  [[nodiscard]] std::string checksums(const std::string& run, int step) const {
    return text(concat(run, "/checkpoints/step-", step, "/SHA256SUMS"));
  }

  TempFolder folder;
  Strings prefix;  ///< Before the program: settings of the environment, or a wrapper such as prlimit.
};

template <typename Case>
class ProgramWith : public Program, public ::testing::WithParamInterface<Case> {};

inline std::string named_by_value(const ::testing::TestParamInfo<std::string>& info) { return camel_case(info.param); }

}  // namespace keel::testing

/// Runs a suite of ProgramWith<std::string> with each value, on the CPU and on a GPU.
#define KEEL_ON_BOTH_DEVICES(Suite, ...)                                                \
  INSTANTIATE_TEST_SUITE_P(Cpu, Suite, ::testing::Values(__VA_ARGS__), named_by_value); \
  INSTANTIATE_TEST_SUITE_P(Gpu, Suite, ::testing::Values(__VA_ARGS__), named_by_value)
