#pragma once

#include "core/non_copyable.hpp"
#include "nn/pass.hpp"
#include "ops/linear.hpp"
#include "ops/nf4.hpp"

namespace keel::nn {

/// Some rows of a frozen matrix that are trained.
struct TrainedRows {
  at::Tensor ids;     ///< int64 [count]
  at::Tensor values;  ///< fp32 [count, inputs]
};

/// A matrix [outputs, inputs]: what is stored, what a product reads of it, and where its gradient goes.
///
/// It is stored in fp32, or if it is frozen perhaps in 16 bits. On the kernels, products read a copy of an fp32 matrix,
/// in 16 bits or in FP8. AdamW's kernel keeps that copy current, so no step has to cast its weights. A bias is kept
/// alike.
class Weight : NonCopyable {
 public:
  explicit Weight(at::Tensor stored) : stored_(std::move(stored)) {}

  [[nodiscard]] const at::Tensor& stored() const { return stored_; }
  /// That, or the copy that has taken its place.
  [[nodiscard]] const at::Tensor& values() const { return is_copy_only_ ? copy_.wide : stored_; }
  /// The matrix as this pass multiplies by it, without a gradient. A graph may hold on to it.
  at::Tensor read(const Pass& pass);

  /// The linear map in this weight's format.
  ops::LinearMap map(const Pass& pass);
  /// at::embedding, in fp32.
  [[nodiscard]] at::Tensor rows(const at::Tensor& ids) const;
  /// Each row's cross-entropy over the first `classes` outputs, without holding all logits at once.
  at::Tensor cross_entropy(const at::Tensor& x, const at::Tensor& labels, int64_t classes, const Pass& pass);
  /// Their sum over the `counted` rows, which is cheaper to differentiate.
  at::Tensor summed_cross_entropy(const at::Tensor& x, const at::Tensor& labels, const at::Tensor& counted,
                                  int64_t classes, const Pass& pass);

  /// These take the place of a frozen matrix's own rows, and learn from rows() and the cross-entropies.
  void train_rows(std::optional<TrainedRows> trained);
  [[nodiscard]] const std::optional<TrainedRows>& trained_rows() const { return trained_rows_; }

  /// In 16 bits, it is undefined until a product has read it. It may be stale.
  [[nodiscard]] const ops::Operand& copy() const { return copy_; }
  /// Beside the stored tensor, and not in its place.
  [[nodiscard]] bool has_copy() const { return (copy_.wide.defined() || copy_.rows.defined()) && !is_copy_only_; }
  /// The copy is cast again once the stored tensor's version has risen. LibTorch raises that in nearly every in-place
  /// operation, but not in collectives, nor in _foreach_zero_ on a GPU; call this after those.
  void invalidate_copy() { copied_version_ = -1; }
  /// Casts all stale copies in a few launches.
  static void refresh_copies(const std::vector<Weight*>& weights);

  /// Casts into `room` from now on.
  void copy_into(const at::Tensor& room);
  /// From now on the copy is the two layouts that FP8's products read, which take the same memory. Any other pass casts
  /// the matrix for itself. `step` is that of an ops::Fp8Range, and changes only with the matrix.
  void copy_in_fp8(const at::Tensor& step);
  /// Where the ranks have divided the fp32 matrix among them. stored() keeps only its shape, and still gets gradients.
  void keep_only_the_copy();
  [[nodiscard]] bool is_copy_only() const { return is_copy_only_; }

  /// A frozen matrix in bf16 gives way to the two layouts that FP8's products read, which take the same memory.
  /// stored() keeps only its shape, and any other pass reads the matrix as FP8 has rounded it.
  void store_in_fp8(ops::Backend backend);
  [[nodiscard]] bool is_stored_in_fp8() const { return quantized_.rows.defined(); }

  std::optional<ops::Nf4Matrix> nf4;  ///< If it is set, stored() has only the shape.
  bool allows_fp8 = false;
  std::optional<ops::Fp8Ranges> fp8;    ///< While it is set, training multiplies in FP8.
  ops::BorrowGradient borrow_gradient;  ///< Set by the owner of the gradients.

 private:
  [[nodiscard]] bool is_mixed(const Pass& pass) const;
  ops::Operand for_fp8(const Pass& pass);
  /// values(), with a gradient for stored().
  [[nodiscard]] at::Tensor differentiable_values() const;
  [[nodiscard]] at::Tensor trainable_rows(const at::Tensor& ids) const;

  at::Tensor stored_;
  ops::Operand quantized_;
  ops::Operand copy_;
  int64_t copied_version_ = -1;
  bool is_copy_only_ = false;
  std::shared_ptr<const ops::Products> split_;
  int64_t split_version_ = -1;
  // The gradient that a tied head has given, while autograd holds it. The embedding adds its few rows to that.
  mutable std::optional<c10::weak_intrusive_ptr<at::TensorImpl, at::UndefinedTensorImpl>> head_gradient_;
  std::optional<TrainedRows> trained_rows_;
  at::Tensor place_of_row_;  // Among those, or -1.
};

}  // namespace keel::nn
