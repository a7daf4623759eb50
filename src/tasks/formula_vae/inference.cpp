#include "tasks/formula_vae/inference.hpp"

#include <ATen/ATen.h>

#include "ops/cross_entropy.hpp"

namespace keel::tasks::vae {

template <typename Work>
void Inference::in_batches(int64_t rows, const Work& work) const {
  constexpr int64_t kBatchRows = 256;
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(runtime_.autocast());
  for (int64_t first = 0; first < rows; first += kBatchRows)
    work(first, std::min(kBatchRows, rows - first), runtime_.pass(false));
}

nn::Batch Inference::token_batch(const Formulas& formulas, int64_t first, int64_t count) const {
  return to_batch(rows_of({formulas.begin() + first, formulas.begin() + first + count}), config_).to(runtime_.device());
}

at::Tensor Inference::composition_units(const Formulas& formulas) const {
  at::Tensor all = at::empty({std::ssize(formulas), config_.composition_latent});
  const chem::Rows rows = rows_of(formulas);
  in_batches(all.size(0), [&](int64_t first, int64_t count, const nn::Pass& pass) {
    const nn::Batch batch = composition_batch(std::span(rows).subspan(first, count));
    all.narrow(0, first, count).copy_(model_.composition_units(batch.to(runtime_.device()), pass));
  });
  return all;
}

at::Tensor Inference::latents(const Formulas& formulas) const {
  at::Tensor all = at::empty({std::ssize(formulas), config_.latent});
  in_batches(all.size(0), [&](int64_t first, int64_t count, const nn::Pass& pass) {
    all.narrow(0, first, count).copy_(model_.encode(token_batch(formulas, first, count), pass).mean);
  });
  return all;
}

std::vector<Reconstruction> Inference::reconstruct(const Formulas& formulas) const {
  std::vector<Reconstruction> all;
  in_batches(std::ssize(formulas), [&](int64_t first, int64_t count, const nn::Pass& pass) {
    const nn::Batch batch = token_batch(formulas, first, count);
    const at::Tensor latent = model_.encode(batch, pass).mean;
    const at::Tensor logits = model_.decoder.logits(batch.at("inputs"), batch.at("positions"),
                                                    model_.decoder.project_memory(latent, pass), pass);
    const at::Tensor& labels = batch.at("labels");
    const at::Tensor each = ops::cross_entropy(logits.flatten(0, 1), labels.flatten()).view_as(labels);
    const at::Tensor losses = at::where(labels != chem::kPad, each, 0).sum(1).cpu();
    const at::Tensor tokens = model_.decoder.greedy_decode(latent, pass).cpu();
    for (int64_t i = 0; i < count; ++i) all.push_back({detokenize(tokens[i]), losses[i].item<double>()});
  });
  return all;
}

Formulas Inference::decode(const at::Tensor& latents, const Decoding& decoding, Random& random) const {
  Formulas formulas;
  in_batches(latents.size(0), [&](int64_t first, int64_t count, const nn::Pass& pass) {
    std::vector<chem::FormulaPrefix> prefixes(count, chem::FormulaPrefix(decoding.rules));
    const at::Tensor allowed = at::empty({count, chem::kVocabularySize}, at::kBool);
    const auto choose = [&](const at::Tensor& logits) -> std::optional<at::Tensor> {
      for (int64_t i = 0; i < count; ++i)
        prefixes[i].mark_allowed({allowed.data_ptr<bool>() + i * chem::kVocabularySize, chem::kVocabularySize});
      const at::Tensor scores = ops::upcast(logits).cpu();
      require(scores.isfinite().all().item<bool>(),
              "the decoder's output is not finite; try --set train.precision=fp32");
      const at::Tensor tokens = ops::sample(scores.masked_fill(~allowed, -INFINITY),
                                            drawn({count}, [&] { return random.uniform(); }), decoding.sampling);
      for (int64_t i = 0; i < count; ++i) prefixes[i].append(tokens.const_data_ptr<int64_t>()[i]);
      if (std::ranges::all_of(prefixes, &chem::FormulaPrefix::has_ended)) return std::nullopt;
      return tokens.to(logits.device());
    };
    model_.decoder.decode(latents.narrow(0, first, count).to(runtime_.device()), choose, decoding.cached, pass);
    for (const chem::FormulaPrefix& prefix : prefixes)
      formulas.push_back(chem::parse_formula(prefix.text()).formula.value());
  });
  return formulas;
}

}  // namespace keel::tasks::vae
