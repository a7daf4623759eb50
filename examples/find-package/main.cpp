// One layer of Native Sparse Attention learns to repeat its input, under keel's guards. One batch has a bad token.

#include <ATen/ATen.h>

#include <iostream>

#include "keel/api/attention.hpp"
#include "keel/api/guards.hpp"

int main() try {
  constexpr int64_t kVocabulary = 16;
  const keel::api::NsaShape shape{.span = 8, .stride = 4, .block = 8, .selected = 3, .window = 2};
  at::manual_seed(1);
  const auto weight = [](at::IntArrayRef size) { return (0.3 * at::randn(size)).requires_grad_(); };
  const std::vector<std::pair<std::string, at::Tensor>> weights = {
      {"embedding", weight({kVocabulary, 32})}, {"qkv", weight({64, 32})}, {"gate", weight({6, 32})}};
  keel::api::Guards guards(weights, {"guards.token_bounds=skip"});

  for (int step = 1; step <= 40; ++step) {
    at::Tensor tokens = at::randint(kVocabulary, {4, 48}, at::kLong);
    if (step == 15) tokens[2][7] = 99;
    tokens = guards.tokens(tokens, kVocabulary);

    const at::Tensor x = at::embedding(weights[0].second, tokens);
    const auto qkv = at::linear(x, weights[1].second).unflatten(2, {4, 16}).split_with_sizes({2, 1, 1}, 2);
    const at::Tensor gates = at::linear(x, weights[2].second).unflatten(2, {2, 3}).sigmoid();
    guards.gates("gate", gates, x);
    const keel::api::KeysAndValues keys{qkv[1], qkv[2]};
    const keel::api::KeysAndValues compressed{compress(keys.k, shape), compress(keys.v, shape)};
    const at::Tensor mixed = sparse_attention(qkv[0], compressed, keys, keys, gates, shape);
    const at::Tensor logits = at::linear(mixed.flatten(2), weights[0].second);
    const at::Tensor loss = at::cross_entropy_loss(logits.flatten(0, 1), tokens.flatten());
    loss.backward();

    const keel::api::Judgement judgement = guards.judge(loss);
    for (const auto& [guard, action, message] : judgement.objections)
      std::cout << "step " << step << ": " << guard << " says " << action << ": " << message << "\n";
    if (judgement.stop) return 1;
    for (const auto& [name, value] : weights) {
      if (judgement.apply) value.detach().sub_(value.grad(), 0.5);
      value.mutable_grad().reset();
    }
    if (step == 1 || step == 40) std::cout << "step " << step << ": loss " << loss.item<double>() << "\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
