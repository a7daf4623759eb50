// torch.ops.keel.* and torch.classes.keel.*, which loading the library registers. Names that start with an underscore
// serve the others and the Python package, and may change.

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/custom_class.h>
#include <torch/library.h>

#include "api/attention_operator.hpp"
#include "api/loop_guards.hpp"
#include "api/spans.hpp"
#include "core/error.hpp"
#include "ops/rope.hpp"

namespace keel::operators {
namespace {

using at::Tensor;
using Offsets = std::optional<Tensor>;
using Scale = std::optional<double>;

Tensor window_op(const Tensor& q, const Tensor& k, const Tensor& v, int64_t window, bool reference,
                 const Offsets& cu_seqlens, Scale scale) {
  return attention({Operator::window_attention, {q, k, v}, {.window = window}, cu_seqlens, scale, reference});
}

Tensor choose_op(const Tensor& q, const Tensor& k, const Tensor& v, int64_t span, int64_t stride, int64_t block,
                 int64_t selected, bool reference, const Offsets& cu_seqlens, Scale scale) {
  return attention({Operator::choose_blocks, {q, k, v}, {span, stride, block, selected}, cu_seqlens, scale, reference});
}

Tensor sparse_op(const Tensor& q, const Tensor& k_compressed, const Tensor& v_compressed, const Tensor& k_selected,
                 const Tensor& v_selected, const Tensor& k_window, const Tensor& v_window, const Tensor& gates,
                 int64_t span, int64_t stride, int64_t block, int64_t selected, int64_t window, bool reference,
                 const Offsets& cu_seqlens, Scale scale, std::string_view choice) {
  require(choice == "compressed" || choice == "keys", "choice: expected 'compressed' or 'keys', found '", choice, "'");
  const ops::SparseShape shape{span,     stride, block,
                               selected, window, choice == "keys" ? ops::Choice::keys : ops::Choice::compressed};
  const ops::Tensors inputs{q, k_compressed, v_compressed, k_selected, v_selected, k_window, v_window, gates};
  return attention({Operator::sparse_attention, inputs, shape, cu_seqlens, scale, reference});
}

Tensor selected_op(const Tensor& q, const Tensor& k, const Tensor& v, int64_t block, int64_t selected, bool reference,
                   const Offsets& cu_seqlens, Scale scale) {
  const ops::SparseShape shape{
      .span = 1, .stride = 1, .block = block, .selected = selected, .choice = ops::Choice::heads};
  return attention({Operator::selected_attention, {q, k, v}, shape, cu_seqlens, scale, reference});
}

Tensor compress_op(const Tensor& x, int64_t span, int64_t stride, const Offsets& cu_seqlens) {
  return span_means(x, {span, stride}, cu_seqlens);
}

Tensor spans_op(const Tensor& x, int64_t span, int64_t stride, const Offsets& cu_seqlens) {
  return unfold_spans(x, {span, stride}, cu_seqlens).transpose(3, 4).clone(at::MemoryFormat::Contiguous);
}

// The passes take a call's Operator and its SparseShape as one list of `sizes`.

std::array<int64_t, 7> sizes_of(const OperatorCall& call) {
  const auto& [span, stride, block, selected, window, choice] = call.shape;
  return {static_cast<int64_t>(call.which), span, stride, block, selected, window, static_cast<int64_t>(choice)};
}

OperatorCall call_of(at::TensorList inputs, at::IntArrayRef sizes, const Offsets& cu_seqlens, Scale scale,
                     bool reference) {
  const ops::SparseShape shape{sizes.at(1), sizes.at(2), sizes.at(3),
                               sizes.at(4), sizes.at(5), static_cast<ops::Choice>(sizes.at(6))};
  return {static_cast<Operator>(sizes[0]), inputs.vec(), shape, cu_seqlens, scale, reference};
}

template <auto Pass>
ops::Tensors forward_op(at::TensorList inputs, at::IntArrayRef sizes, const Offsets& cu_seqlens, Scale scale,
                        bool reference) {
  return Pass(call_of(inputs, sizes, cu_seqlens, scale, reference));
}

template <auto Pass>
ops::Tensors backward_op(const Tensor& d_out, at::TensorList results, at::TensorList inputs, at::IntArrayRef sizes,
                         const Offsets& cu_seqlens, Scale scale, bool reference) {
  return Pass(call_of(inputs, sizes, cu_seqlens, scale, reference), results, d_out);
}

// NOLINTBEGIN(performance-unnecessary-value-param): the dispatcher takes a SymInt by value only.
Tensor fake_span_starts(const Tensor& cu_seqlens, c10::SymInt length, int64_t span, int64_t stride) {
  require_span_sizes({span, stride});
  return at::empty_symint({padded_span_count(length, stride)}, cu_seqlens.options().dtype(at::kLong));
}

Tensor span_starts_op(const Tensor& cu_seqlens, c10::SymInt length, int64_t span, int64_t stride) {
  const int64_t count = fake_span_starts(cu_seqlens, length, span, stride).size(0);
  return span_starts(packed_documents(cu_seqlens, length.expect_int()), count, {span, stride});
}
// NOLINTEND(performance-unnecessary-value-param)

Tensor fake_positions(const Tensor& x, const Tensor& cu_seqlens) {
  require_cu_seqlens(cu_seqlens, x);
  return at::empty_symint({x.sym_size(1)}, cu_seqlens.options().dtype(at::kLong));
}

Tensor positions_op(const Tensor& x, const Tensor& cu_seqlens) {
  require_cu_seqlens(cu_seqlens, x);
  return packed_documents(cu_seqlens, x.size(1)).positions();
}

// Traced, the table's fp64 sines would be inlined into RoPE, and computed again for every head.
Tensor rope_table_op(const Tensor& positions, const Tensor& frequencies, double factor) {
  return ops::rope_cos_sin(positions, frequencies, factor);
}

Tensor fake_rope_table(const Tensor& positions, const Tensor& frequencies, double /*factor*/) {
  return at::empty_symint({positions.sym_size(0), 2 * frequencies.sym_size(0)}, positions.options().dtype(at::kFloat));
}

void define_operators(torch::Library& library) {
  const std::vector tags{at::Tag::pt2_compliant_tag};
  const auto traced = [&](const std::string& schema, auto function) { library.def(schema.c_str(), function, tags); };
  const auto opaque = [&](const std::string& name, const std::string& signature, auto kernel, auto fake) {
    library.def((name + signature).c_str(), tags);
    library.impl(name.c_str(), c10::DispatchKey::CompositeExplicitAutograd, kernel);
    library.impl(name.c_str(), c10::DispatchKey::Meta, fake);
    library.impl(name.c_str(), c10::DispatchKey::Autograd, torch::autograd::autogradNotImplementedFallback());
  };

  const std::string options = "*, bool reference=False, Tensor? cu_seqlens=None, float? scale=None";
  const std::string sizes = "int span=32, int stride=16, int block=64, int selected=16, ";
  traced("window_attention(Tensor q, Tensor k, Tensor v, int window, " + options + ") -> Tensor", window_op);
  traced("choose_blocks(Tensor q, Tensor k_compressed, Tensor v_compressed, " + sizes + options + ") -> Tensor",
         choose_op);
  traced(
      "sparse_attention(Tensor q, Tensor k_compressed, Tensor v_compressed, Tensor k_selected, Tensor v_selected, "
      "Tensor k_window, Tensor v_window, Tensor gates, " +
          sizes + "int window=512, " + options + ", str choice='compressed') -> Tensor",
      sparse_op);
  traced("selected_attention(Tensor q, Tensor k, Tensor v, int block=64, int selected=24, " + options + ") -> Tensor",
         selected_op);
  traced("compress(Tensor x, int span=32, int stride=16, *, Tensor? cu_seqlens=None) -> Tensor", compress_op);
  traced("spans(Tensor x, int span=32, int stride=16, *, Tensor? cu_seqlens=None) -> Tensor", spans_op);

  const std::string call =
      "Tensor[] inputs, int[] sizes, Tensor? cu_seqlens, float? scale, bool reference) -> Tensor[]";
  opaque("_attention_forward", "(" + call, forward_op<forward_pass>, forward_op<fake_forward_pass>);
  opaque("_attention_backward", "(Tensor d_out, Tensor[] results, " + call, backward_op<backward_pass>,
         backward_op<fake_backward_pass>);
  opaque("_span_starts", "(Tensor cu_seqlens, SymInt length, int span, int stride) -> Tensor", span_starts_op,
         fake_span_starts);
  opaque("_positions", "(Tensor x, Tensor cu_seqlens) -> Tensor", positions_op, fake_positions);
  opaque("_rope_table", "(Tensor positions, Tensor frequencies, float factor) -> Tensor", rope_table_op,
         fake_rope_table);
}

struct PythonGuards : torch::CustomClassHolder {
  PythonGuards(const Strings& names, const ops::Tensors& parameters, const Strings& settings, bool has_loss_scale)
      : guards(named(names, parameters), LoopGuards::read(settings), has_loss_scale) {}

  static nn::NamedTensors named(const Strings& names, const ops::Tensors& parameters) {
    nn::NamedTensors pairs;
    for (size_t i = 0; i < names.size(); ++i) pairs.emplace_back(names[i], parameters.at(i));
    return pairs;
  }

  LoopGuards guards;
};

void define_guards(torch::Library& library) {
  using Self = const c10::intrusive_ptr<PythonGuards>&;
  library.class_<PythonGuards>("_Guards")
      .def(torch::init<Strings, ops::Tensors, Strings, bool>())
      .def("tokens", [](Self self, const std::string& name, const Tensor& report,
                        int64_t vocabulary) { self->guards.token_report(name, report, vocabulary); })
      .def("gates", [](Self self, const std::string& layer, const Tensor& gates,
                       const Tensor& input) { self->guards.gates(layer, gates, input); })
      .def("autocast_switched", [](Self self, const std::string& message) { self->guards.autocast_switched(message); })
      .def("judge", [](Self self, const Tensor& loss, const Offsets& scale, bool is_unscaled,
                       std::optional<double> max_norm) {
        std::vector<Strings> events;
        for (const guards::Event& event : self->guards.judge(loss, scale.value_or(Tensor()), is_unscaled, max_norm))
          events.push_back({event.guard, guards::action_name(event.action), event.message});
        return events;
      });
}

/// A second copy of the library leaves the names to the first: defining them again would end the process.
std::optional<torch::Library> register_once() {
  if (c10::Dispatcher::singleton().findSchema({"keel::compress", ""})) return std::nullopt;
  torch::Library library(torch::Library::DEF, "keel", std::nullopt, __FILE__, __LINE__);
  define_operators(library);
  define_guards(library);
  return library;
}

const std::optional<torch::Library> kLibrary = register_once();

template <auto Kernel>
const auto& handle(const char* name) {
  static const auto kHandle =
      c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<std::remove_pointer_t<decltype(Kernel)>>();
  return kHandle;
}

}  // namespace

ops::Tensors dispatch_forward(const OperatorCall& call) {
  return handle<forward_op<forward_pass>>("keel::_attention_forward")
      .call(call.inputs, sizes_of(call), call.cu_seqlens, call.scale, call.reference);
}

ops::Tensors dispatch_backward(const OperatorCall& call, at::TensorList results, const Tensor& d_out) {
  return handle<backward_op<backward_pass>>("keel::_attention_backward")
      .call(d_out, results, call.inputs, sizes_of(call), call.cu_seqlens, call.scale, call.reference);
}

Tensor dispatch_span_starts(const Tensor& cu_seqlens, const c10::SymInt& length, const ops::SparseShape& shape) {
  return handle<span_starts_op>("keel::_span_starts").call(cu_seqlens, length, shape.span, shape.stride);
}

}  // namespace keel::operators
