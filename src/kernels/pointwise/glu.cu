#include "kernels/common/values.cuh"
#include "kernels/pointwise/gate_function.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

template <Element E>
KEEL_KERNEL(256, 1)
glu_kernel(Glu p, GateFunction function) {
  let_next_kernel_start();
  await_previous_kernel();
  const int64_t at = 8 * (static_cast<int64_t>(block_index()) * 256 + thread_index());
  if (at >= p.rows * p.width) return;
  const int64_t gate_at = at + at / p.width * p.width;
  Vec8 gate = load<E>(p.input + gate_at);
  Vec8 value = load<E>(p.input + gate_at + p.width);

  if (p.d_out == nullptr) return store<E>(p.result + at, function.gated(gate, value));
  Vec8 out = load<E>(p.d_out + at);
  function.differentiate(gate, value, out);
  if (p.out != nullptr) store<E>(p.out + at, out);
  store<E>(p.result + gate_at, gate);
  store<E>(p.result + gate_at + p.width, value);
}

}  // namespace

void glu(const Glu& problem, Stream stream) {
  with_element(problem.element, [&](auto element) {
    const Grid grid{.blocks = divide_up(problem.rows * problem.width / 8, 256),
                    .threads = 256,
                    .shared_bytes = 0,
                    .starts_early = problem.rows <= kFewRows};
    launch("glu", glu_kernel<decltype(element)::value>, grid, stream, problem, GateFunction(problem.gelu));
  });
}

}  // namespace keel::kernels
