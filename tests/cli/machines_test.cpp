// Other people's machines, as far as variables and the libraries of tests/stand_ins can imitate them.

#include <dlfcn.h>
#include <sched.h>
#include <sys/auxv.h>

#include <csignal>

#include "support/ports.hpp"
#include "support/program.hpp"

namespace keel::testing {
namespace {

class OtherMachine : public ProgramWith<std::string> {
 protected:
  static fs::path stand_ins() { return own_executable().parent_path() / "stand-ins"; }
  static std::string preloading(const char* library) { return "LD_PRELOAD=" + (stand_ins() / library).string(); }

  /// Runs a program without the loader's cache, through which it would find an installed CUDA Toolkit.
  static Strings without_loader_cache() {
    Dl_info loader{};
    dladdr(reinterpret_cast<void*>(getauxval(AT_BASE)), &loader);  // NOLINT(performance-no-int-to-ptr)
    return {loader.dli_fname, "--inhibit-cache"};
  }

  /// Starts training into a run that is named after the node. See shared_file_system.cpp.
  Child start_node(const std::string& name, const std::string& locks, const std::string& pause_at) {
    prefix = {preloading("shared-file-system.so"), "STAND_IN_NODE=" + name, "STAND_IN_LOCKS=" + locks,
              "STAND_IN_PAUSE_AT=" + pause_at};
    return Child(command(training("lm", name)));
  }

  [[nodiscard]] std::vector<fs::path> in_cache(const std::string& start, const std::string& extension) const {
    std::vector<fs::path> found;
    std::error_code absent;
    for (const fs::path& file : fs::recursive_directory_iterator(folder / "cache", absent)) {
      if (file.filename().string().starts_with(start) && file.extension() == extension) found.push_back(file);
    }
    return found;
  }

  [[nodiscard]] bool is_writing(const std::string& extension) const { return !in_cache(".partial", extension).empty(); }
};

TEST_F(OtherMachine, NoLibraryComesFromTheWorkingFolder) {
  for (const char* library : {"libstdc++.so.6", "libm.so.6", "libc.so.6"}) folder.write(library, "no library");
  folder.write("formulas.txt", "MgB2\n");
  EXPECT_TRUE(exits(keel("--version"), 0));
  EXPECT_TRUE(exits(keel("featurize formulas.txt"), 0));
}

TEST_F(OtherMachine, NvrtcCompilesWithoutTheToolkit) {
  if (KEEL_WITH_CUDA == 0) GTEST_SKIP() << "needs a CUDA build";
  const ChildResult probe =
      Child(without_loader_cache() + Strings{stand_ins().parent_path() / "keel_nvrtc_probe"}).wait();
  if (probe.exit_code == 77) GTEST_SKIP() << "needs a LibTorch that brings the NVRTC of CUDA 13";
  EXPECT_TRUE(exits(probe, 0));
}

TEST_F(OtherMachine, AnOldDriverIsNamedWithItsRemedy) {
  if (KEEL_WITH_CUDA == 0) GTEST_SKIP() << "needs a CUDA build";
  prefix = {preloading("libcuda.so.1"), "LD_LIBRARY_PATH=" + stand_ins().string()};
  const Strings advice = {"driver is too old: it runs CUDA 11.8", "Install NVIDIA's driver 5"};
  const ChildResult automatic = keel("train lm.yaml --out run");
  EXPECT_TRUE(exits(automatic, 0, advice + Strings{"warning: this machine has an NVIDIA GPU", "device cpu"}));
  EXPECT_THAT(automatic.err, Not(HasSubstr("CUDAFunctions.cpp")));
  EXPECT_TRUE(exits(keel("eval run --device cuda"), 2, advice));
  EXPECT_THAT(keel("eval run --device cpu").err, Not(HasSubstr("driver")));
}

TEST_F(OtherMachine, ProcessesThatShareCoresStopSpinningAndKeepTheirResults) {
  if (!fs::exists("/proc/self/schedstat")) GTEST_SKIP() << "needs the scheduler's statistics";
  const std::string longer = "--set train.steps=100 --set data.sequence_length=400";
  prefix = words_of(concat("env -u GOMP_SPINCOUNT -u OMP_WAIT_POLICY OMP_NUM_THREADS=2 taskset -c ", sched_getcpu()));
  Child first(command(training("lm", "first", longer)));
  prefix = prefix + words_of("env OMP_WAIT_POLICY=passive");
  const ChildResult second = train("lm", "second", longer);
  ASSERT_TRUE(exits(first.wait(kPatienceSeconds), 0, {"the cores are shared"}));
  ASSERT_TRUE(exits(second, 0));
  EXPECT_THAT(second.err, Not(HasSubstr("the cores are shared")));
  EXPECT_EQ(checksums("first", 100), checksums("second", 100));
}

TEST_F(OtherMachine, TheShellOfSrunIsOneProcessButAStepStartedFromItHasRanks) {
  const Strings slurm = words_of(concat("SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_STEP_ID=0 SLURM_STEP_TASKS_PER_NODE=2 ",
                                        "SLURM_PTY_PORT=40000 MASTER_PORT=", free_port()));
  const std::string impatient = "--overwrite --set ranks.timeout_seconds=1";
  if (!fs::exists("/usr/bin/script")) GTEST_SKIP() << "needs script, to give a shell a terminal";
  folder.write("typed", concat("export SLURM_TASK_PID=$$\n\"$KEEL\" ", training("lm", "run", impatient), "\nexit\n"));
  prefix = slurm + Strings{"KEEL=" + program().string(), "sh", "-c", "script -qec 'sh typed' /dev/null"};
  const ChildResult typed = keel("");
  EXPECT_TRUE(exits(typed, 0));
  EXPECT_THAT(typed.out, HasSubstr("finished 6 steps"));

  prefix = slurm + Strings{"KEEL=" + program().string(), "sh", "-c", "sh typed"};
  EXPECT_TRUE(exits(keel(""), 4, {"2 ranks of srun", "have not come"}));
}

TEST_F(OtherMachine, TwoProcessesMayWriteTheSyntheticStoriesAtOnce) {
  // The slow one finishes its copy while the quick one is reading its own.
  Child slow = start_node("slow", "", "*.partial-*.jsonl");
  ASSERT_TRUE(eventually([&] { return is_writing(".jsonl"); }));
  Child quick = start_node("quick", "", "*.partial-*.tokens");
  ASSERT_TRUE(eventually([&] { return is_writing(".tokens"); }));
  folder.write("slow.go", "");
  ASSERT_TRUE(eventually([&] { return !is_writing(".jsonl"); }));
  folder.write("quick.go", "");
  EXPECT_TRUE(exits(quick.wait(kPatienceSeconds), 0));
  EXPECT_TRUE(exits(slow.wait(kPatienceSeconds), 0));
}

using Lustre = OtherMachine;
INSTANTIATE_TEST_SUITE_P(Cpu, Lustre, ::testing::Values("noflock", "localflock"), named_by_value);

TEST_P(Lustre, TwoNodesTokenizeOneFileAndOnlyAbandonedWorkIsSwept) {
  Child killed = start_node("quick", GetParam(), "*.partial-*.tokens");
  ASSERT_TRUE(eventually([&] { return is_writing(".tokens"); }));
  killed.send(SIGKILL);
  killed.wait();
  Child slow = start_node("slow", GetParam(), "*.partial-*.tokens");
  ASSERT_TRUE(eventually([&] { return in_cache(".partial", ".tokens").size() == 2; }));

  const ChildResult quick = start_node("quick", GetParam(), "").wait(kPatienceSeconds);
  EXPECT_TRUE(exits(quick, 0, {"tokenizing"}));
  EXPECT_EQ(quick.err.find("quick has no locks") != std::string::npos, GetParam() == "noflock");
  EXPECT_EQ(in_cache(".partial", ".tokens").size(), 1);
  folder.write("slow.go", "");
  EXPECT_TRUE(exits(slow.wait(kPatienceSeconds), 0));
  EXPECT_EQ(in_cache("", ".tokens").size(), 1);
  EXPECT_EQ(checksums("slow", 6), checksums("quick", 6));
}

using SmallMemory = OtherMachine;
KEEL_ON_BOTH_DEVICES(SmallMemory, "vae", "lm");

TEST_P(SmallMemory, WeightsThatDoNotFitAreNotBlamedOnTheBatch) {
  const ChildResult result =
      train(GetParam(), "run",
            "--memory-limit 64MiB --set model.width=2048 --set model.head_size=32 --set model.feed_forward=16384");
  EXPECT_TRUE(exits(result, 4, {"weights alone do not fit", "64.0 MiB"}));
  EXPECT_THAT(result.err, Not(HasSubstr("batch")));
  EXPECT_FALSE(has("run"));
}

TEST_F(OtherMachine, ARowThatDoesNotFitGetsAdviceThatIsNotYetFollowed) {
  const std::string long_rows =
      "--overwrite --memory-limit 2MiB --set data.sequence_length=4000 --set train.batch_size=1 ";
  for (const char* more : {"", "--set train.activation_checkpointing=true"})
    EXPECT_TRUE(exits(train("lm", "run", long_rows + more), 4, {"set data.sequence_length=2000"}));
}

using OtherGpu = OtherMachine;

TEST_F(OtherGpu, CudnnAttentionRunsWithoutTheToolkit) {
  prefix = without_loader_cache();
  const ChildResult result = train("lm", "run", "--set model.attention=full");
  if (result.err.find("no NVIDIA driver") != std::string::npos)
    GTEST_SKIP() << "only the loader's cache has the driver";
  EXPECT_TRUE(exits(result, 0, {"full attention runs on cuDNN"}));
}

TEST_F(OtherGpu, KeysOf192TrainOffHopper) {
  const std::string wide_keys = "--set model.attention=full --set model.head_size=192 --set model.value_size=128 ";
  ASSERT_TRUE(exits(train("lm", "reference", wide_keys + "--backend reference"), 0));
  prefix = {preloading("a100.so")};
  ASSERT_TRUE(exits(train("lm", "run", wide_keys), 0, {"keel's kernel: this LibTorch does not give cuDNN such heads"}));
  EXPECT_THAT(losses("run"), ::testing::Pointwise(::testing::DoubleNear(2e-2), losses("reference")));
}

TEST_F(OtherGpu, Wsl2CapsTensorsBelowTheCardsMemory) {
  prefix = {"WSL_DISTRO_NAME=Ubuntu"};
  // LibTorch speaks of what is allowed only under a cap.
  EXPECT_TRUE(
      exits(train("lm", "run", "--inject oom@2"), 4, {"tensors are capped", "out_of_memory at step 2", " allowed"}));
  EXPECT_THAT(train("lm", "other", "--memory-limit 1GiB").err, Not(HasSubstr("tensors are capped")));
}

TEST_F(OtherGpu, ANetworkErrorUnderTheGraphEndsTheJob) {
  prefix =
      Strings{preloading("faulty-network.so")} +
      words_of(concat("RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=test MASTER_ADDR=127.0.0.1 MASTER_PORT=", free_port()));
  Child rank(command(
      training("lm", "run", "--set train.steps=100000000 --set train.eval_every=0 --set train.checkpoint_every=0")));
  ASSERT_TRUE(
      eventually([&] { return has("run/metrics.jsonl") && lines_of(text("run/metrics.jsonl")).size() > 1000; }));
  folder.write("cable-pulled", "");
  EXPECT_TRUE(exits(rank.wait(kPatienceSeconds), 4, {"a connection broke", "NCCL: remote process exited"}));
}

TEST_F(OtherGpu, NcclFailingUnderSrunNamesTheBinding) {
  folder.write("peer-hidden", "");
  prefix = Strings{preloading("faulty-network.so")} +
           words_of(concat("CUDA_VISIBLE_DEVICES=0 SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_STEP_ID=0 ",
                           "TORCHELASTIC_RUN_ID=test MASTER_ADDR=127.0.0.1 MASTER_PORT=", free_port()));
  EXPECT_TRUE(exits(train("lm", "run"), 4, {"NCCL cannot connect", "--gpus-per-node"}));
}

}  // namespace
}  // namespace keel::testing
