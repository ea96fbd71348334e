// Several recurrent layers in one call, on the CPU, in float32 or float64, with no gradient.
//
// On a short sequence, calling the plan, the projection and the scan from Python takes longer than
// they do. This makes the same calls.
#pragma once

#include "contract.h"

namespace ash {

// `batch`, `time`, `sizes`, `cell` and `hidden` are passed on to the kernels of recurrent.h.
struct RecurrentLayers : Kernel {
  using Kernel::Kernel;
  int64_t batch = given("batch").count(), time = given("time").count();
  int64_t hidden = given("hidden").count(), gates = given("cell").count() * hidden;
  int64_t directions = given("directions").count(), layers = given("layers").count();
  int64_t count = given("x").shape[0];
  Matrix x = dense(given("x"), count, given("x").shape[1]);  // packed
  Matrix output = dense(given("result"), count, directions* hidden);
  // weight_ih, weight_hh, bias_ih and bias_hh, for each direction of each layer
  const std::vector<Argument>& parameters = given("parameters").list(4 * layers * directions);
  // The hidden states and any cell states, each [layers * directions, batch, hidden].
  const std::vector<Argument>&start = given("start").list(), &final = given("final").list();
};

}  // namespace ash
