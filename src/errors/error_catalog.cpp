#include "errors/error_catalog.hpp"

#include <algorithm>
#include <vector>

namespace keel::errors {
namespace {

struct CatalogEntry {
  std::vector<std::string_view> signs;  // In lower case; any one is enough. One " * " stands for a few words.
  KnownError error;
};

constexpr const char* kSmallerBatch =
    "Lower train.batch_size and raise train.accumulation to match, or set guards.out_of_memory=split.";
constexpr const char* kFindKernel =
    "It is reported at the next wait for the GPU, not where it happened. Run again with --launch-blocking "
    "--check-kernels "
    "(in PyTorch: CUDA_LAUNCH_BLOCKING=1), then under compute-sanitizer.";

// Causes come before the errors that they lead to. A sign must not occur in the advice that PyTorch appends to other
// errors: every CUDA error ends in a hint about "device-side assertions".
std::vector<CatalogEntry> catalog() {
  return {
      {{"out of memory", "cublas_status_alloc_failed", "cudnn_status_alloc_failed", "can't allocate memory",
        "std::bad_alloc", "defaultcpuallocator: not enough memory", "outofmemoryerror", "cudaerrormemoryallocation",
        "cuda_error_out_of_memory", "unable to allocate * for an array", "paging file is too small"},
       {"out_of_memory", "The step needs more memory than there is.", kSmallerBatch}},
      {{"error while creating shared memory segment", "workers are out of shared memory",
        "insufficient shared memory (shm)"},
       {"shared_memory", "/dev/shm is too small for what NCCL or a data loader's workers share. Docker gives it 64 MB.",
        "Look at df -h /dev/shm. Start the container with --shm-size=8g or --ipc=host."}},
      {{"cannot allocate memory", "memoryerror"},
       {"out_of_memory", "The host refused memory: it is full, or a limit on the process was reached.",
        "Look at free -h, ulimit -v and the job's limit. Load less at once, or with fewer workers."}},
      {{"probability tensor contains either", "samplemultinomialonce", "invalid multinomial distribution"},
       {"non_finite_probabilities",
        "Sampling met NaN or infinite probabilities: the logits overflowed, as they may in fp16, or the weights are "
        "not finite.",
        "Run the model in bf16 or fp32. If that does not help, check the weights, and that the temperature is above "
        "0."}},
      {{"device-side assert triggered", "cudaerrorassert", "srcindex < srcselectdimsize", "t >= 0 && t < n_classes",
        "cuda error 710"},
       {"device_assert",
        "A kernel's own check failed, nearly always on an index: a token id or a label outside the table.",
        "It is reported at the next wait for the GPU, not where it happened. Run again with --launch-blocking, or with "
        "--device cpu, which "
        "names the index. TORCH_USE_CUDA_DSA does nothing in PyTorch as an environment variable.",
        ExitCode::device, true}},
      {{"illegal memory access", "cudaerrorillegaladdress", "misaligned address", "cuda error 700"},
       {"illegal_access",
        "A kernel read or wrote outside its memory: a bad offset or index, or a 32-bit offset past 2^31 elements.",
        kFindKernel, ExitCode::device, true}},
      {{"unspecified launch failure", "cudaerrorlaunchfailure", "illegal instruction was encountered",
        "cuda error 719"},
       {"illegal_access", "A kernel faulted, usually on a bad address. It is not a lack of memory.", kFindKernel,
        ExitCode::device, true}},
      {{"uncorrectable ecc", "uncorrectable nvlink", "fallen off the bus", "gpu is lost"},
       {"hardware_fault", "The GPU itself has failed.",
        "Look for Xid lines in dmesg, and go on with --resume on another GPU.", ExitCode::device, true}},
      {{"launch timed out"},
       {"launch_timeout", "A display's watchdog ended a kernel that ran for seconds.",
        "Use a smaller batch, or a GPU that drives no display.", ExitCode::device, true}},
      {{"index out of range", "is out of bounds", "index_select(): index"},
       {"device_assert",
        "An index lies outside its table: a token id or a label. On a GPU this is a device-side assert.",
        "Check the tokenizer against the model's vocabulary. If guards.token_bounds is on, the index was not a "
        "token."}},
      {{"invalid device ordinal"},
       {"invalid_device", "The program asked for a GPU by a number that it cannot see.",
        "Start no more ranks on a machine than nvidia-smi -L lists GPUs. Those in CUDA_VISIBLE_DEVICES are numbered "
        "again from 0."}},
      {{"duplicate gpu detected"},
       {"duplicate_gpu", "Two ranks use the same GPU, which NCCL does not allow.",
        "Start one rank per GPU, let each see all the GPUs of its machine, and have it choose by its local rank."}},
      {{"expected to have finished reduction in the prior iteration", "which did not receive grad"},
       {"missing_gradient", "A parameter took no part in the loss, and DistributedDataParallel waits for its gradient.",
        "TORCH_DISTRIBUTED_DEBUG=DETAIL names it. Use it or freeze it, or pass find_unused_parameters=True."}},
      {{"must have the same dtype", "to have the same dtype", "expected scalar type * but found",
        "input type (torch.cuda. * weight type (torch.cuda.", "input type (cuda * weight type (cuda"},
       {"dtype_mismatch", "One operation got tensors of two types, such as fp16 and fp32.",
        "Convert the input to the type of the weights, or run the forward pass under autocast."}},
      {{"expected all tensors to be on the same device"},
       {"device_mismatch", "One operation got tensors on two devices.",
        "Move the one that was left behind. It is often an input, or a tensor made in the forward pass."}},
      {{"size mismatch for * copying a param", "error(s) in loading state_dict"},
       {"checkpoint_mismatch", "The checkpoint's tensors have other shapes or names than the model's.",
        "Build the model from the config that the checkpoint was trained with."}},
      {{"failed finding central directory", "pytorchstreamreader failed reading", "error while deserializing header",
        "headertoolarge", "headertoosmall", "metadataincompletebuffer", "invalidheaderdeserialization",
        "invalid load key", "pickle data was truncated", "unexpected eof, expected * more bytes"},
       {"damaged_file",
        "The checkpoint is cut short or damaged, mostly by a download or a save that did not finish. Or it is no "
        "checkpoint, but a pointer of Git LFS or a server's error page.",
        "Compare its size or checksum with the original's, and fetch it again; in a clone, with git lfs pull."}},
      {{"cublas_status_not_supported * cuda_r_16bf", "does not support bfloat16"},
       {"unsupported_dtype", "The GPU is too old for bf16, which needs compute capability 8.0.",
        "Use fp16 or fp32 (in keel: train.precision)."}},
      {{"cudnn version incompatibility", "cudnn_status_version_mismatch", "cudnn_status_sublibrary_version_mismatch"},
       {"library_mismatch", "Two versions of cuDNN are installed, and the wrong one or parts of both were loaded.",
        "Take the other cuDNN out of LD_LIBRARY_PATH, so that the one that came with PyTorch is found. LD_DEBUG=libs "
        "shows what is loaded."}},
      {{"undefined symbol:", "not defined in file * with link time reference", "version `glibcxx_", "version `cxxabi_"},
       {"library_mismatch",
        "A library was built against another version of what it uses, such as NCCL, CUDA or PyTorch, than the one "
        "that was loaded.",
        "Unset LD_LIBRARY_PATH and LD_PRELOAD, and reinstall PyTorch with its nvidia-* packages and any extension "
        "built "
        "for it. LD_DEBUG=libs shows what is loaded."}},
      {{"no kernel image is available", "unsupported toolchain",
        "is not compatible with the current pytorch installation"},
       {"wrong_architecture", "The program holds no code that this GPU and driver can run.",
        "Install a PyTorch that was built for this GPU, or update the driver. keel doctor lists what keel was built "
        "for; -DCMAKE_CUDA_ARCHITECTURES=native builds it for this GPU."}},
      {{"driver version is insufficient", "driver on your system is too old", "found no nvidia driver",
        "driver/library version mismatch", "forward compatibility was attempted"},
       {"driver", "The NVIDIA driver is missing, too old for this CUDA, or half updated.",
        "CUDA 13 needs driver 580 or later. Reboot after an update."}},
      {{"nvml_success == r", "handle_0 internal assert failed", "nvmlinit"},
       {"out_of_memory",
        "This is probably out of memory: the allocator loads NVML while it writes that report, and fails there instead "
        "(often on WSL2).",
        kSmallerBatch}},
      {{"called a synchronizing cuda operation", "not permitted when stream is capturing",
        "previous error during capture"},
       {"host_sync",
        "The step waits for the GPU, as reading a tensor's value does, and that cannot be part of a graph.",
        "--sync-debug watches every step for it; --no-graphs with guards.host_sync=off lets it pass.",
        ExitCode::guard}},
      {{"modified by an inplace operation"},
       {"inplace_edit", "A tensor that the backward pass needs was overwritten after it had been saved.",
        "Change a copy instead. Under --detect-anomaly, the log has a trace of the forward operation that saved it.",
        ExitCode::guard}},
      {{"returned nan values in its"},
       {"non_finite_gradient", "The named derivative made a NaN of finite input, as sqrt or log does at 0.",
        "Keep that operation's input away from where it has no derivative.", ExitCode::guard}},
      {{"kernel check:"},
       {"kernel_check", "One of keel's kernels disagrees with its reference, or met a bad offset.",
        "Go on with --backend reference, and report it."}},
      {{"attempting to unscale fp16 gradients"},
       {"master_weights", "The weights themselves are fp16.",
        "Keep them in fp32 and let autocast make the 16-bit copies.", ExitCode::guard}},
      {{"does not have a deterministic implementation"},
       {"not_deterministic", "Deterministic mode met an operation that has no deterministic version.",
        "Run without --deterministic."}},
      {{"watchdog caught collective operation timeout"},
       {"collective_timeout",
        "A rank waited in vain for the others: one of them died, was busy with something else, or skipped a "
        "collective.",
        "Read the other ranks' logs for an earlier error. If one only works alone for long, raise the timeout."}},
      {{"cublas_status_", "cudnn_status_"},
       {.name = "library_failure",
        .cause =
            "The status of cuBLAS or cuDNN does not show the cause. It may follow an earlier kernel's fault, a lack of "
            "memory, or libraries that do not suit each other or the GPU.",
        .next_step = "Run again with --launch-blocking (in PyTorch: CUDA_LAUNCH_BLOCKING=1), with a smaller batch, and "
                     "with LD_LIBRARY_PATH unset, and see which changes the error.",
        .ends_context = true,
        .shows_cause = false}},
      {{"ncclsystemerror", "ncclinternalerror", "ncclunhandledcudaerror", "ncclinvalidusage"},
       {.name = "collective_failure",
        .cause = "The status of NCCL does not show the cause.",
        .next_step = "Run again with NCCL_DEBUG=WARN, and read the first warning of each rank.",
        .shows_cause = false}},
  };
}

bool has_sign(std::string_view text, std::string_view sign) {
  constexpr std::string_view kGap = " * ";
  constexpr size_t kLongestGap = 200;
  const size_t gap = sign.find(kGap);
  if (gap == std::string_view::npos) return text.find(sign) != std::string_view::npos;
  const std::string_view head = sign.substr(0, gap);
  const std::string_view tail = sign.substr(gap + kGap.size());
  for (size_t at = text.find(head); at != std::string_view::npos; at = text.find(head, at + 1)) {
    if (text.substr(at + head.size(), kLongestGap + tail.size()).find(tail) != std::string_view::npos) return true;
  }
  return false;
}

}  // namespace

std::optional<KnownError> recognize_error(std::string_view text) {
  // Pasted text is often wrapped in mid-sentence.
  std::string plain;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isspace(byte) == 0) {
      plain += static_cast<char>(std::tolower(byte));
    } else if (!plain.ends_with(' ')) {
      plain += ' ';
    }
  }
  for (const CatalogEntry& entry : catalog()) {
    if (std::ranges::any_of(entry.signs, [&](std::string_view sign) { return has_sign(plain, sign); }))
      return entry.error;
  }
  return std::nullopt;
}

}  // namespace keel::errors
