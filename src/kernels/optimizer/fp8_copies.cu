#include "kernels/optimizer/fp8_tiles.cuh"

namespace keel::kernels {
namespace {

constexpr int kBlocksOfCopy = 32;  // Few, since nearly all end at once.

enum class CopyPass { measure, write, mend };

KEEL_KERNEL(kFp8TileThreads, 4)
fp8_copies_kernel(KEEL_GRID_CONSTANT Fp8Copies all, CopyPass pass) {
  const Fp8Copy& copy = all.at[block_index() / kBlocksOfCopy];
  if (copy.rows == 0 || (pass == CopyPass::mend && *copy.used_factor == 0)) return;
  const int first = block_index() % kBlocksOfCopy;
  const float factor = pass == CopyPass::measure ? 0 : factor_of(copy.target, false, first + thread_index() == 0);
  if (pass == CopyPass::mend && factor == *copy.used_factor) return;
  const int tiles = fp8_tiles(copy);
  for (int tile = first; tile < tiles; tile += kBlocksOfCopy) {
    write_fp8_tile(copy, tile, factor, pass != CopyPass::measure, [&](const int64_t (&places)[2], Vec4(&runs)[2]) {
      KEEL_UNROLLED (int i = 0; i < 2; ++i) runs[i] = load_run(copy.values + places[i], 4);
    });
  }
}

void launch_fp8_copies(const Fp8Copies& copies, CopyPass pass, Stream stream) {
  launch("fp8_copies", fp8_copies_kernel, {int64_t{kMaxAdamWTensors} * kBlocksOfCopy, kFp8TileThreads, 0}, stream,
         copies, pass);
}

}  // namespace

void write_fp8_copies(const Fp8Copies& copies, Stream stream) {
  for (const CopyPass pass : {CopyPass::measure, CopyPass::write}) launch_fp8_copies(copies, pass, stream);
}

void mend_fp8_copies(const Fp8Copies& copies, Stream stream) { launch_fp8_copies(copies, CopyPass::mend, stream); }

}  // namespace keel::kernels
