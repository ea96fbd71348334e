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

// A cell's value is its number of gates, G. H is `hidden`, and D is `directions`.
enum CellKind { kGru = 3, kLstm = 4 };

// Per unit, a cell saves five values on the tape, and later gets four gradients. The tape's last
// value is the state that entered the recurrent product: a sixth, unless it equals the fifth.
constexpr int kSaved = 5, kGradients = 4;

// The packing, as four arrays end to end.
struct RecurrentLayout : Kernel {
  using Kernel::Kernel;
  int64_t batch = given("batch").count(), time = given("time").count();
  // [batch * time]: where each packed token came from.
  int64_t* tokens =
      static_cast<int64_t*>(given("plan").buffer(kInt64, (batch + 1) * (time + 2) - 1));
  int64_t* order = tokens + batch * time;  // [batch]: the row at each rank
  int64_t* lengths = order + batch;        // [batch], by rank
  int64_t* offsets = lengths + batch;      // [time + 1]
};

// Works out the packing, on the CPU, and returns the number of real tokens.
struct RecurrentPlan : RecurrentLayout {
  using RecurrentLayout::RecurrentLayout;
  using Result = int64_t;
  const bool* mask = given_mask(batch * time);  // null if every token is real
  // For tokens that are packed already, in place of a mask: how many rows are alive at each step.
  const int64_t* sizes = static_cast<int64_t*>(given("sizes").optional(kInt64, time));
};

// Finds, on the CPU, the distinct rows of a table that the packed tokens use. Returns how many.
struct DistinctRows : RecurrentLayout {
  using RecurrentLayout::RecurrentLayout;
  using Result = int64_t;
  int64_t count = given("count").count(), table_rows = given("table_rows").count();
  const int64_t* index = static_cast<int64_t*>(given("index").buffer(kInt64, {batch, time}));
  // Four arrays of `count`, end to end.
  int64_t* rows = static_cast<int64_t*>(given("found").buffer(kInt64, {4, count}));
  int64_t* sources = rows + count;     // each token's place in `rows`
  int64_t* grouped = sources + count;  // the tokens, in the order of their sources
  int64_t* starts = grouped + count;   // where each source's tokens begin there
};

// One call runs every step. Buffers named start and final are [D, batch, H] of A, and optional. The
// carried ones hold an LSTM's cell state. Rows with no tokens are neither read nor written.
struct RecurrentScan : RecurrentLayout {
  using RecurrentLayout::RecurrentLayout;
  int64_t count = given("count").count();  // of real tokens
  int64_t cell = given("cell").count(), hidden = given("hidden").count();
  int64_t directions = given("weights").list().size(), sites = count * directions;
  int64_t outputs = given("positions").count() * directions * hidden;
  Matrix weights[2] = {weight(0), weight(directions - 1)};  // of the recurrent product
  // Recurrent dropout's factors, [D, batch, H].
  const void* keep = states("keep");
  int64_t tape_width = given("tape_width").count();
  void* tape = given("tape").buffer(dtype, {sites, tape_width}, true);  // [count, D, tape_width]
  // CUDA only: room for [D, batch, carried | hidden | gates].
  void* scratch = given("scratch").optional(wide, {directions, batch, 2 + cell, hidden});

  // CUDA only: the weights as A, as [D, lines, pitch]. Zeros pad each line to a multiple of four.
  struct Stacked {
    const void* data;
    int64_t lines, pitch;
    ASH_ANYWHERE int64_t size() const { return lines * pitch; }
  };
  Stacked stacked_as(int64_t lines, int64_t columns) const {
    const int64_t pitch = ceil_div(columns, 4) * 4;
    return {given("stacked").optional(wide, {directions, lines, pitch}), lines, pitch};
  }

  void* states(std::string_view name) const {
    return given(name).optional(wide, {directions, batch, hidden});
  }

 private:
  Matrix weight(int64_t direction) const {
    const Argument& argument = given("weights").items.at(direction);
    check_mixes(argument, argument.dtype);
    return argument.matrix(cell * hidden, hidden);
  }
};

// Without `projected`, the tape's first G * H columns arrive holding the projection. Unless it is
// wide enough to save in, that is all the use made of it.
struct RecurrentForward : RecurrentScan {
  using RecurrentScan::RecurrentScan;
  Stacked stacked = stacked_as(hidden, cell* hidden);
  bool save = tape_width >= kSaved * hidden;
  const void* bias0 = given("biases").list(directions).front().buffer(wide, {cell, hidden});
  const void* bias1 = given("biases").items.back().buffer(wide, {cell, hidden});
  // Where tokens repeat: the projections of the distinct ones, and each token's row among them.
  int64_t distinct = given("distinct").count();
  const void* projected = given("projected").optional(dtype, {distinct, directions, cell, hidden});
  const int64_t* sources = static_cast<int64_t*>(given("sources").optional(kInt64, count));
  void* output = given("output").optional(dtype, outputs);  // only real tokens are written
  const void *start_hidden = states("start_hidden"), *start_carried = states("start_carried");
  void *final_hidden = states("final_hidden"), *final_carried = states("final_carried");
};

struct RecurrentBackward : RecurrentScan {
  using RecurrentScan::RecurrentScan;
  Stacked stacked = stacked_as(cell * hidden, hidden);
  const void* grad_output = given("grad_output").optional(dtype, outputs);
  // The gradients of the buffers that have these names going forward.
  void *start_hidden = states("start_hidden"), *start_carried = states("start_carried");
  const void *final_hidden = states("final_hidden"), *final_carried = states("final_carried");
  // [count, D, grad_width], which may be the tape. It starts with the projection's gradient. The
  // recurrent product's is the same but for the last gate, which is the last of the kGradients.
  int64_t grad_width = given("grad_gates").shape[1];
  void* grad_gates = given("grad_gates").buffer(dtype, {sites, grad_width});
};

}  // namespace ash
