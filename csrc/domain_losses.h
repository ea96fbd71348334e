// Losses over `batch` vectors in `domains`, in float32 or float64.
//
// A loss is one number, so each kernel also writes its gradients, wherever it is given room for
// them. The mathematics is that of the `reference` in the op's file under adversharing/ops.
#pragma once

#include "contract.h"

namespace ash {

struct DomainLoss : Kernel {
  using Kernel::Kernel;
  int64_t batch = given("x").shape[0], dim = given("x").shape[1];
  int64_t domains = given("member").shape[1];
  Matrix x = dense(given("x"), batch, dim);
  // Each sample's weight at its domain, and zeros elsewhere. One with no weight does not count.
  const void* member = given("member").buffer(wide, {batch, domains});
  void* loss = given("loss").buffer(wide, 1);
  Matrix grad_x = optional(given("grad_x"), batch, dim);
};

struct Mmd : DomainLoss {
  using DomainLoss::DomainLoss;
};

struct Confusion : DomainLoss {
  using DomainLoss::DomainLoss;
  struct Network {
    Matrix hidden, hidden_bias, output, output_bias;
  };
  int64_t width = given("parameters").list(4)[1].size;
  Network network = read(given("parameters"));
  Network grads = given("grads").kind ? read(given("grads")) : Network{};
  bool balanced = given("balanced").count();  // whether each domain present has an equal share
  Matrix logits = dense(given("logits"), batch, domains);

 private:
  Network read(const Argument& argument) const {
    const auto& parts = argument.list(4);
    return {dense(parts[0], width, dim), dense(parts[1], 1, width), dense(parts[2], domains, width),
            dense(parts[3], 1, domains)};
  }
};

// The loss is penalty_weight * penalty - distance, summed over pairs that each have a critic.
struct PairCritics : DomainLoss {
  using DomainLoss::DomainLoss;
  struct Critic {
    Matrix inner, bias, outer;
  };
  int64_t pairs = given("pairs").size / 2,
          width = given("parameters").list(3 * pairs).at(pairs).size;
  const int64_t* ends = given("pairs").indices(2 * pairs, domains);
  std::vector<Critic> critics = read(given("parameters"));
  std::vector<Critic> grads = given("grads").kind ? read(given("grads")) : std::vector<Critic>{};
  // Uniform in [0, 1): each sample's place in its domain, and then its share in an interpolate.
  const void* noise = given("noise").buffer(wide, {2, batch});
  double penalty_weight = given("penalty_weight").real();
  bool two_sided = given("two_sided").count();
  void* distance = given("distance").buffer(wide, 1);

 private:
  // From every pair's first tensor, then every pair's second, then every pair's third.
  std::vector<Critic> read(const Argument& argument) const {
    const auto& parts = argument.list(3 * pairs);
    std::vector<Critic> found;
    for (int64_t i = 0; i < pairs; ++i) {
      found.push_back({dense(parts[i], width, dim), dense(parts[pairs + i], 1, width),
                       dense(parts[2 * pairs + i], 1, width)});
    }
    return found;
  }
};

}  // namespace ash
