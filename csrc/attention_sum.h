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

struct AttentionSumInputs {
  int64_t dtype, batch, time, dim, key_dim;
  const void* x;         // T[batch * time, dim]
  const bool* mask;      // [batch * time], or null if every token is real
  const void* keys;      // T[*, key_dim], or null if the keys are x
  const int64_t* slots;  // [batch * time]: each real token's row in keys, or null for its own index
  const void* query;     // A[key_dim]
};

struct AttentionSumForward : AttentionSumInputs {
  void* pooled;   // A[batch, dim]; zero for a row without real tokens
  void* weights;  // A[batch * time]; zero under the mask
  void* scratch;  // CUDA only: A[batch * ceil(time / kAttentionTile) * (dim + 2)]
  ASH_FIELDS(dtype, batch, time, dim, key_dim, x, mask, keys, slots, query, pooled, weights,
             scratch)
};

struct AttentionSumBackward : AttentionSumInputs {
  int64_t span;              // tokens per row of grad_query; at most kAttentionTile on CUDA
  const void* pooled;        // A[batch, dim]
  const void* weights;       // A[batch * time]
  const void* grad_pooled;   // A[batch, dim]
  const void* grad_weights;  // A[batch * time], less each row's weighted mean; or null
  const void* reverse;       // A[1], or null
  // Shaped like keys: d/d key. If the keys are x: all of d/d x, or null if it is not wanted.
  void* grad_keys;
  // A[ceil(batch * time / span), key_dim]: partial sums, so that no order of threads shows.
  void* grad_query;
  ASH_FIELDS(dtype, batch, time, dim, key_dim, x, mask, keys, slots, query, span, pooled, weights,
             grad_pooled, grad_weights, reverse, grad_keys, grad_query)
};

// Completes d/d x for projected keys.
struct AttentionSumSpread {
  int64_t dtype, batch, time, dim;
  const bool* mask;
  const int64_t* slots;
  const void* weights;
  const void* grad_pooled;
  const void* reverse;
  const void* through_keys;  // T[*, dim]: d/d key times the projection, in the keys' order
  void* grad_x;              // T[batch * time, dim]; zero under the mask
  ASH_FIELDS(dtype, batch, time, dim, mask, slots, weights, grad_pooled, reverse, through_keys,
             grad_x)
};

}  // namespace ash
