// Attention pooling. Over the real tokens t of one row,
//
//   score_t = query . tanh(key_t)    weight = softmax(score)    pooled = sum_t weight_t x_t
//
// The key is x_t itself, or a projection of it that the caller computes. With g = d/d pooled,
//
//   d/d score_t = weight_t (g . (x_t - pooled) + grad_weights_t)
//   d/d key_t   = d/d score_t * query * (1 - tanh(key_t)^2)
//   d/d x_t     = factor * (weight_t g + what arrives through key_t)
//
// where factor is 1, or -reverse. Tokens under the mask are never read.
#pragma once

#include "contract.h"

namespace ash {

// Tokens per CUDA block. Rows are cut into tiles so that a few long ones still fill the chip.
constexpr int64_t kAttentionTile = 32;

// Numbers the real tokens, on the CPU, and returns how many there are.
struct RealTokens : Kernel {
  using Kernel::Kernel;
  using Result = int64_t;
  int64_t size = given("mask").size;
  const bool* mask = static_cast<const bool*>(given("mask").buffer(kBool, size));
  int64_t* real = static_cast<int64_t*>(given("real").buffer(kInt64, size));    // their places
  int64_t* slots = static_cast<int64_t*>(given("slots").buffer(kInt64, size));  // the inverse
};

struct AttentionSumTokens : Kernel {
  using Kernel::Kernel;
  int64_t batch = given("batch").count(), time = given("time").count(), dim = given("dim").count();
  const bool* mask = given_mask(batch * time);  // null if every token is real
  // Each real token's row among the `count` keys, or null for its own place.
  const int64_t* slots = static_cast<int64_t*>(given("slots").optional(kInt64, {batch, time}));
  int64_t count = slots ? given("count").count() : batch * time;
};

struct AttentionSumInputs : AttentionSumTokens {
  using AttentionSumTokens::AttentionSumTokens;
  const void* x = given("x").buffer(dtype, {batch, time, dim});
  int64_t key_dim = given("keys").kind ? given("keys").shape[1] : dim;
  const void* keys = given("keys").optional(dtype, {count, key_dim}, true);  // null if they are x
  const void* query = given("query").buffer(wide, key_dim);
  void* pooled = given("pooled").buffer(wide, {batch, dim});     // zero for a row without tokens
  void* weights = given("weights").buffer(wide, {batch, time});  // zero under the mask
};

struct AttentionSumForward : AttentionSumInputs {
  using AttentionSumInputs::AttentionSumInputs;
  void* scratch =  // CUDA only
      given("scratch").optional(wide, {batch, ceil_div(time, kAttentionTile), dim + 2});
};

struct AttentionSumBackward : AttentionSumInputs {
  using AttentionSumInputs::AttentionSumInputs;
  int64_t span = given("span").count();  // tokens per row of grad_query; on CUDA, a tile
  const void* grad_pooled = given("grad_pooled").buffer(wide, {batch, dim});
  // Less each row's weighted mean.
  const void* grad_weights = given("grad_weights").optional(wide, {batch, time});
  const void* reverse = given("reverse").optional(wide, 1);
  // d/d key, which may overwrite the keys. If the keys are x, it is all of d/d x.
  void* grad_keys = given("grad_keys").optional(dtype, {count, key_dim});
  // Partial sums, so that no order of threads shows.
  int64_t parts = ceil_div(batch * time, span);
  void* grad_query = given("grad_query").buffer(wide, {parts, key_dim});
};

// Completes d/d x for projected keys.
struct AttentionSumSpread : AttentionSumTokens {
  using AttentionSumTokens::AttentionSumTokens;
  const void* weights = given("weights").buffer(wide, {batch, time});
  const void* grad_pooled = given("grad_pooled").buffer(wide, {batch, dim});
  const void* reverse = given("reverse").optional(wide, 1);
  // d/d key times the projection. Without slots, it may be where grad_x goes.
  const void* through_keys = given("through_keys").buffer(dtype, {count, dim});
  void* grad_x = given("grad_x").buffer(dtype, {batch, time, dim});  // zero under the mask
};

}  // namespace ash
