#include "distributed/launch.hpp"

#include <unistd.h>

#include <array>
#include <charconv>

#include "core/error.hpp"
#include "core/files.hpp"

namespace keel::distributed {
namespace {

constexpr int kUsualPort = 29500;
constexpr const char* kInteractiveStep = "4294967290";
constexpr int kMostRanks = 1 << 16;

struct Launcher {
  const char* name;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// Innermost first: srun may start mpirun or torchrun, whose ranks inherit its variables.
constexpr std::array<Launcher, 4> kLaunchers = {{
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"srun", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
}};

class Variables {
 public:
  explicit Variables(const Launch::Environment& environment) : environment_(environment) {}

  [[nodiscard]] std::string text(const char* name) const {
    const char* value = environment_(name);
    return value != nullptr ? value : "";
  }

  [[nodiscard]] bool has(const char* name) const { return !text(name).empty(); }

  [[nodiscard]] int number(const char* name, int low, int high) const {
    const std::string value = text(name);
    int result = low - 1;
    const char* end = value.data() + value.size();
    require(std::from_chars(value.data(), end, result).ptr == end && result >= low && result <= high,
            "the environment variable ", name, " is '", value, "'; expected a whole number from ", low, " to ", high);
    return result;
  }

  [[nodiscard]] bool is_from(const Launcher& launcher) const {
    const std::string_view rank = launcher.rank;
    // srun sets PMI_RANK too, but not the local rank. A batch script has SLURM_PROCID, though it is no rank, and so has
    // the shell of salloc.
    if (rank == "PMI_RANK" && !has(launcher.local_rank)) return false;
    if (rank == "SLURM_PROCID" && (!has("SLURM_STEP_ID") || text("SLURM_STEP_ID") == kInteractiveStep)) return false;
    if (rank == "SLURM_PROCID" && is_in_shell_of_srun()) return false;
    return has(launcher.rank) && has(launcher.size);
  }

 private:
  /// `srun --pty bash` gives task 0 a terminal, and what is typed there runs on that task alone. A further srun from
  /// that shell passes SLURM_PTY_PORT on, but its tasks have no terminal.
  [[nodiscard]] bool is_in_shell_of_srun() const {
    if (!has("SLURM_PTY_PORT") || text("SLURM_PROCID") != "0") return false;
    const std::string task = text("SLURM_TASK_PID");
    if (task == std::to_string(getpid())) return false;
    std::error_code unknown;
    const fs::path input = fs::read_symlink(concat("/proc/", task, "/fd/0"), unknown);
    return unknown || input.parent_path() == "/dev/pts";
  }

  const Launch::Environment& environment_;
};

void find_store(Launch& launch, const Variables& variables) {
  require(variables.has("MASTER_ADDR") || launch.one_machine, launch.launcher, " started ", launch.size,
          " ranks, which may be on several machines. Set MASTER_ADDR to the machine of rank 0, for all of them");
  launch.launcher_has_store = variables.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  const bool stays_inside = launch.one_machine && !(launch.launcher_has_store && variables.has("MASTER_ADDR"));
  launch.address = stays_inside ? "127.0.0.1" : variables.text("MASTER_ADDR");
  // Slurm jobs that share a machine must not share a port.
  const int usual =
      kUsualPort + (variables.has("SLURM_JOB_ID") ? variables.number("SLURM_JOB_ID", 0, INT32_MAX) % 3000 : 0);
  launch.port = static_cast<uint16_t>(variables.has("MASTER_PORT") ? variables.number("MASTER_PORT", 1, 65535) : usual);
}

}  // namespace

std::optional<Launch> Launch::read(const Environment& environment) {
  const Variables variables(environment);
  for (const Launcher& launcher : kLaunchers) {
    if (!variables.is_from(launcher)) continue;
    Launch launch{.launcher = launcher.name, .size = variables.number(launcher.size, 1, kMostRanks)};
    // srun and mpirun also start ordinary programs. One rank under torchrun is a trial of the whole path.
    if (launch.size == 1 && !variables.has("TORCHELASTIC_RUN_ID")) return std::nullopt;
    launch.rank = variables.number(launcher.rank, 0, launch.size - 1);
    launch.local_rank =
        variables.has(launcher.local_rank) ? variables.number(launcher.local_rank, 0, launch.size - 1) : launch.rank;
    launch.one_machine = variables.text(launcher.local_size) == std::to_string(launch.size) ||
                         variables.text("MASTER_ADDR") == "127.0.0.1" || variables.text("MASTER_ADDR") == "localhost";
    find_store(launch, variables);
    return launch;
  }
  return std::nullopt;
}

std::string device_of_rank(const std::string& asked, int local_rank, int gpus) {
  // A rank that sees one GPU has been given its own.
  if ((asked != "auto" && asked != "cuda") || gpus <= 1) return asked;
  require(local_rank < gpus, "this machine has ", gpus, " GPUs and at least ", local_rank + 1,
          " ranks; start one for each GPU");
  return concat("cuda:", local_rank);
}

std::string nccl_advice(const Launch& launch, int gpus, std::string_view error) {
  if (error.find("Duplicate GPU") != std::string_view::npos)
    return "Two ranks have the same GPU; start one for each GPU, and leave --device at auto";
  if (launch.launcher == "srun" && gpus == 1)
    return "This rank sees only one GPU. If the node has more, Slurm hides them, as it does for --gpus-per-task, and "
           "NCCL "
           "cannot reach them. Ask for --gpus-per-node=N with --ntasks-per-node=N instead, and add --gpu-bind=none";
  return "NCCL_DEBUG=INFO tells more; between machines, NCCL_SOCKET_IFNAME names the network interface to use";
}

}  // namespace keel::distributed
