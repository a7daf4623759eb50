#include "core/random.hpp"
#include "nn/pieces.hpp"
#include "nn/safetensors.hpp"
#include "run/bundle.hpp"
#include "run/run_folder.hpp"
#include "support/jobs.hpp"

namespace keel::testing {
namespace {

nn::TensorMap assorted_tensors() {
  return {{"matrix", at::randn({3, 5}).t()},
          {"half", at::randn({3}).to(at::kBFloat16)},
          {"count", at::full({}, 7, at::kLong)},
          {"flags", at::arange(3) > 0},
          {"empty", at::zeros({0, 2})}};
}

std::string mutated(std::string bytes, Random& random) {
  constexpr std::string_view kTelling = "0123456789-.,:[]{}\"e";
  for (int64_t edits = 1 + random.below(3); edits > 0 && !bytes.empty(); --edits) {
    const int64_t at = random.below(std::ssize(bytes));
    const int64_t kind = random.below(8);
    if (kind == 0) bytes.resize(at);
    if (kind > 0)
      bytes[at] = kind < 3 ? static_cast<char>(random.next()) : kTelling[random.below(std::ssize(kTelling))];
  }
  return bytes;
}

/// Each mutation is either read or refused with an InputError, and both happen.
void expect_read_or_refused(const std::string& original, const std::function<void(const std::string&)>& read) {
  Random random{1};
  int refused = 0;
  for (int round = 0; round < 1500; ++round) {
    try {
      read(mutated(original, random));
    } catch (const InputError&) {
      ++refused;
    }
  }
  EXPECT_THAT(refused, AllOf(::testing::Gt(0), ::testing::Lt(1500)));
}

TEST(Safetensors, RoundTripsEveryKindOfTensor) {
  const nn::TensorMap tensors = assorted_tensors();
  const nn::TensorMap again = nn::from_safetensors(nn::to_safetensors(tensors), "t");
  ASSERT_EQ(again.size(), tensors.size());
  for (const auto& [name, tensor] : tensors)
    EXPECT_TRUE(again.at(name).dtype() == tensor.dtype() && again.at(name).equal(tensor)) << name;
}

TEST(Pieces, MakeUpTheirWholeOrAreRefused) {
  const at::Tensor whole = at::arange(6.0).view({2, 3});
  const auto assemble = [&](const std::vector<std::pair<int64_t, int64_t>>& stretches) {
    nn::LazyTensors pieces;
    for (const auto& [first, end] : stretches)
      pieces[nn::piece_name("w", whole.sizes(), first)] = nn::LazyTensor::of(whole.flatten().slice(0, first, end));
    return nn::assembled(pieces, "f").at("w").read();
  };
  EXPECT_TRUE(assemble({{4, 6}, {0, 4}}).equal(whole));
  EXPECT_THAT(error_of([&] { assemble({{0, 3}, {4, 6}}); }), HasSubstr("do not fit together"));
  EXPECT_THAT(error_of([&] { assemble({{0, 5}, {4, 6}}); }), HasSubstr("do not fit together"));
  EXPECT_THAT(error_of([&] { assemble({{0, 4}}); }), HasSubstr("are not the whole"));
  for (const char* name : {"w@", "w@[]", "w@[0,-1]", "w@[0,\"x\"]", "w@[0,4294967296,4294967296]"}) {
    nn::LazyTensors one;
    one[name] = nn::LazyTensor::of(whole);
    EXPECT_THROW(nn::assembled(one, "f"), InputError) << name;
  }
}

TEST(Safetensors, ReadsThePublishedLayoutAndRefusesLies) {
  const auto read = [](const std::string& entry) {
    const std::string header = R"({"x":{"dtype":"I16",)" + entry + "}}";
    return nn::from_safetensors(
        static_cast<char>(header.size()) + std::string(7, '\0') + header + std::string("\1\0\0\1", 4), "f");
  };
  EXPECT_TRUE(read(R"("shape":[2],"data_offsets":[0,4])").at("x").equal(at::tensor({1, 256}, at::kShort)));
  EXPECT_THAT(error_of([&] { read(R"("shape":[3],"data_offsets":[0,4])"); }), HasSubstr("do not span"));
  EXPECT_THAT(error_of([&] { read(R"("shape":[4],"data_offsets":[0,8])"); }), HasSubstr("4 bytes of data"));
  EXPECT_THAT(error_of([&] { read(R"("shape":[4294967296,4294967296],"data_offsets":[0,0])"); }),
              HasSubstr("too large"));
  EXPECT_THAT(error_of([&] { read(R"("shape":)" + std::string(20, '[') + std::string(20, ']')); }),
              HasSubstr("nested"));
}

TEST(Safetensors, MutationsAreReadOrRefused) {
  expect_read_or_refused(nn::to_safetensors(assorted_tensors()),
                         [](const std::string& bytes) { nn::from_safetensors(bytes, "f"); });
}

TEST(Bundle, ReportRoundTripsAndItsMutationsAreReadOrRefused) {
  const TempFolder folder;
  const run::CrashReport report{.failure = {.guard = "stall", .message = "bad byte \xff", .step = 4},
                                .micro_batch_rows = 2,
                                .options = {.no_amp = true},
                                .injections = {"stall@4"}};
  run::write_bundle(folder / "b", report, {.run = folder.path()});
  const run::CrashReport again = run::CrashReport::read(folder / "b");
  EXPECT_EQ(again.failure.step, 4);
  EXPECT_EQ(again.options.arguments(), Strings{"--no-amp"});
  EXPECT_EQ(again.injections, report.injections);
  expect_read_or_refused(read_file(folder / "b/report.json"), [&](const std::string& bytes) {
    OutputFile(folder / "b/report.json", OutputFile::Mode::replace).write(bytes);
    run::CrashReport::read(folder / "b");
  });
}

TEST(Checkpoints, OnlyTheBestAndTheNewestAreKeptAndDamageIsNoticedInEveryFile) {
  for (const char* file : {"model.safetensors", "training.safetensors", "state.json", "SHA256SUMS"}) {
    const TempFolder folder;
    run::RunWriter run(folder.path());
    run::Progress start;
    run.start_after(start, "");
    for (const int64_t step : {5, 10, 15, 20})
      run.save({{.step = step, .best_step = 5}, assorted_tensors(), assorted_tensors()});
    run.prune(2, {5});
    EXPECT_THAT(run.folder().checkpoint_steps(), ::testing::ElementsAre(5, 15, 20));
    EXPECT_EQ(run.folder().model("best").progress.step, 5);
    std::string bytes = read_file(run.folder().checkpoint_folder(20) / file);
    bytes[bytes.size() - 3] ^= 1;
    write_file(run.folder().checkpoint_folder(20) / file, bytes);
    EXPECT_EQ(run.folder().newest_checkpoint(run::CheckpointParts::all)->progress.step, 15) << file;
  }
}

TEST(Checkpoints, WeightsOfAnotherShapeAreRefusedUntouched) {
  const nn::TensorMap model{{"a", at::zeros({2})}, {"b", at::zeros({2})}};
  EXPECT_THAT(
      error_of([&] { nn::load_state_dict(model, nn::TensorMap{{"a", at::ones({2})}, {"b", at::ones({3})}}, "f"); }),
      HasSubstr("'b' is Float [3]"));
  EXPECT_FALSE(model.at("a").any().item<bool>());
}

TEST(RunFolder, ALaterFormatIsRefused) {
  const TempFolder folder;
  folder.write("run.json", R"({"format": "keel-run", "version": 2})");
  EXPECT_THAT(error_of([&] { const run::RunFolder run(folder.path()); }), HasSubstr("newer keel"));
}

}  // namespace
}  // namespace keel::testing
