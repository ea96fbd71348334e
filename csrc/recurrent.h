// A recurrent layer over real tokens only, in one or two directions.
//
// Rows are ranked by falling length, and their real tokens are packed step by step: token s of the
// row of rank r is number offsets[s] + r. The rows alive at a step are thus always the first ones.
// The second direction reads each row from its own end, so the same rows are alive in both.
//
// The caller does the products that need no order: the input projection before the forward scan,
// and the gradients of the input and the weights after the backward scan.
#pragma once

#include "contract.h"

namespace ash {

enum CellKind : int64_t { kLstm, kGru };

// Per unit, a cell saves five values for the backward pass. The sixth on the tape is the hidden
// state that entered the recurrent product.
constexpr int kSaved = 5;
constexpr int kTapeWidth = kSaved + 1;
constexpr int kGradientWidth = 4;

// Works out the packing, on the CPU. N = offsets[time] is the number of real tokens.
struct RecurrentPlan {
  int64_t batch, time;
  const bool* mask;  // [batch * time], or null if every token is real
  int64_t* order;    // [batch]: the row at each rank
  int64_t* lengths;  // [batch], by rank
  int64_t* offsets;  // [time + 1]
  int64_t* tokens;   // [batch * time]: where each of the N packed tokens came from
  int64_t* slots;    // [batch * time]: the inverse of tokens; N under the mask
  ASH_FIELDS(batch, time, mask, order, lengths, offsets, tokens, slots)
};

// G is the cell's number of gates, H is `hidden` and D is `directions`.
//
// On the CPU one call runs every step. On CUDA one call runs the cells of `step`, and between two
// calls the caller multiplies within `scratch`: gates = hidden weight^T going forward, and
// hidden = gates weight going back.
struct RecurrentScan {
  int64_t dtype, cell, directions, batch, hidden;
  int64_t steps;      // the longest row's length
  int64_t step;       // CUDA only
  int64_t last_only;  // whether the output holds only each row's final state
  const int64_t *order, *lengths, *offsets, *tokens;
  const void *weight0, *weight1;  // CPU only: T[G * H, H] for each direction
  const void* keep;               // A[D, batch, H]: recurrent dropout's factors by row, or null
  void* scratch;                  // A[D, batch, (2 + G) * H], zeroed: carried | hidden | gates
};

struct RecurrentForward : RecurrentScan {
  int64_t save;               // whether a backward pass may follow
  const void *bias0, *bias1;  // T[G * H]: the recurrent product's bias
  // Where tokens repeat, the projections of the distinct ones, and each token's row among them.
  const void* projected;   // T[*, D, G * H], or null
  const int64_t* sources;  // [N], or null
  // T[N, D, (save ? kTapeWidth : G) * H]. Without `projected`, its first G * H columns arrive
  // holding the projection. With it, and without `save`, it is not used.
  void* tape;
  void* output;  // T[last_only ? batch : batch * time, D, H]; only real tokens are written
  ASH_FIELDS(dtype, cell, directions, batch, hidden, steps, step, last_only, order, lengths,
             offsets, tokens, weight0, weight1, keep, scratch, save, bias0, bias1, projected,
             sources, tape, output)
};

struct RecurrentBackward : RecurrentScan {
  const void* tape;         // T[N, D, kTapeWidth * H]
  const void* grad_output;  // shaped like output
  // T[N, D, kGradientWidth * H]. It starts with the projection's gradient. The recurrent product's
  // is the same but for the last gate, which is in the last H columns.
  void* grad_gates;
  ASH_FIELDS(dtype, cell, directions, batch, hidden, steps, step, last_only, order, lengths,
             offsets, tokens, weight0, weight1, keep, scratch, tape, grad_output, grad_gates)
};

}  // namespace ash
