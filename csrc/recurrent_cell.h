// The recurrent cells, written once for SIMD vectors and for CUDA threads.
//
// A back end includes this inside its namespace, after recurrent.h and after defining ASH_INLINE,
// ASH_UNROLL, sigmoid and tanh. Gates are ordered as in PyTorch.
#pragma once

struct Lstm {
  static constexpr int kGates = kLstm;

  // `carried` is the cell state. Returns the hidden state.
  template <class V>
  static ASH_INLINE V forward(const V* input, const V* recurrent, V& carried, V* saved) {
    const V i = sigmoid(input[0] + recurrent[0]), f = sigmoid(input[1] + recurrent[1]);
    const V g = tanh(input[2] + recurrent[2]), o = sigmoid(input[3] + recurrent[3]);
    saved[0] = i, saved[1] = f, saved[2] = g, saved[3] = o, saved[4] = carried;
    carried = f * carried + i * g;
    return o * tanh(carried);
  }

  // `carried` is the gradient of what forward carried.
  template <class V>
  static ASH_INLINE void backward(const V* saved, V grad, V& carried, V* input, V* recurrent) {
    const V i = saved[0], f = saved[1], g = saved[2], o = saved[3], before = saved[4];
    const V squashed = tanh(f * before + i * g);
    const V grad_cell = carried + grad * o * (1 - squashed * squashed);
    input[0] = recurrent[0] = grad_cell * g * i * (1 - i);
    input[1] = recurrent[1] = grad_cell * before * f * (1 - f);
    input[2] = recurrent[2] = grad_cell * i * (1 - g * g);
    input[3] = recurrent[3] = grad * squashed * o * (1 - o);
    carried = grad_cell * f;
  }
};

struct Gru {
  static constexpr int kGates = kGru;

  // `carried` is the hidden state, untouched by dropout.
  template <class V>
  static ASH_INLINE V forward(const V* input, const V* recurrent, V& carried, V* saved) {
    const V r = sigmoid(input[0] + recurrent[0]), z = sigmoid(input[1] + recurrent[1]);
    const V n = tanh(input[2] + r * recurrent[2]);
    saved[0] = r, saved[1] = z, saved[2] = n, saved[3] = recurrent[2], saved[4] = carried;
    carried = n + z * (carried - n);
    return carried;
  }

  template <class V>
  static ASH_INLINE void backward(const V* saved, V grad, V& carried, V* input, V* recurrent) {
    const V r = saved[0], z = saved[1], n = saved[2], reset = saved[3], before = saved[4];
    const V total = grad + carried;
    input[2] = total * (1 - z) * (1 - n * n);
    recurrent[2] = input[2] * r;
    input[0] = recurrent[0] = input[2] * reset * r * (1 - r);
    input[1] = recurrent[1] = total * (before - n) * z * (1 - z);
    carried = total * z;
  }
};

template <class Body>
void dispatch_cell(int64_t cell, Body body) {
  cell == kLstm ? body(Lstm{}) : body(Gru{});
}

// Where one row's data lies at one step in one direction.
template <class T>
struct Site {
  using A = Accumulator<T>;
  int64_t width;   // H
  int64_t token;   // in packed order
  int64_t packed;  // row of the tape, seen as [N * D, *]
  int64_t output;  // offset into the output
  int64_t own;     // offset into the buffers of [D, batch, H]
  bool is_last;
  A *carried, *hidden, *gates;
  const A* keep;

  // `state` holds the row's carried values and then its hidden ones.
  ASH_INLINE Site(const RecurrentScan& p, int64_t direction, int64_t step, int64_t rank, A* state,
                  A* product)
      : carried(state), hidden(state + p.hidden), gates(product) {
    const int64_t last = p.lengths[rank] - 1, row = p.order[rank];
    token = p.offsets[direction ? last - step : step] + rank;
    width = p.hidden;
    packed = token * p.directions + direction;
    output = (p.tokens[token] * p.directions + direction) * width;
    own = (direction * p.batch + row) * width;
    is_last = step == last;
    keep = p.keep ? static_cast<const A*>(p.keep) + own : nullptr;
  }
};

// Before the first step forward, takes in the starting state.
template <class T, class IO>
ASH_INLINE void exchange_start(const RecurrentForward& p, const Site<T>& at, int64_t unit, IO io) {
  using A = Accumulator<T>;
  const auto hidden = io.load(static_cast<const A*>(p.start_hidden) + at.own + unit);
  const void* carried = p.start_carried ? p.start_carried : p.start_hidden;
  io.store(at.carried + unit, io.load(static_cast<const A*>(carried) + at.own + unit));
  io.store(at.hidden + unit, at.keep ? hidden * io.load(at.keep + unit) : hidden);
}

// After the last step back, hands out that state's gradient.
template <class T, class IO>
ASH_INLINE void exchange_start(const RecurrentBackward& p, const Site<T>& at, int64_t unit, IO io) {
  using A = Accumulator<T>;
  auto hidden = io.load(at.hidden + unit), carried = io.load(at.carried + unit);
  if (at.keep) hidden *= io.load(at.keep + unit);
  if (p.start_carried) io.store(static_cast<A*>(p.start_carried) + at.own + unit, carried);
  io.store(static_cast<A*>(p.start_hidden) + at.own + unit,
           p.start_carried ? hidden : hidden + carried);
}

// Advances the units from `unit` on that `io` spans: a vector's worth, or one.
template <class Cell, class T, class IO>
ASH_INLINE void advance(const RecurrentForward& p, const Site<T>& at, int64_t direction,
                        int64_t unit, IO io) {
  constexpr int G = Cell::kGates;
  const int64_t H = at.width;
  T* tape = static_cast<T*>(p.tape) + at.packed * p.tape_width + unit;
  const T* projection = tape;
  if (p.projected) {
    const int64_t row = p.sources[at.token] * p.directions + direction;
    projection = static_cast<const T*>(p.projected) + row * G * H + unit;
  }
  const auto* bias = static_cast<const Accumulator<T>*>(direction ? p.bias1 : p.bias0) + unit;

  auto carried = io.load(at.carried + unit);
  decltype(carried) input[G], recurrent[G], saved[kSaved];
  ASH_UNROLL
  for (int g = 0; g < G; ++g) {
    input[g] = io.load(projection + g * H);
    recurrent[g] = io.load(at.gates + g * H + unit) + io.load(bias + g * H);
  }
  const auto hidden = Cell::forward(input, recurrent, carried, saved);
  if (p.save) {
    ASH_UNROLL
    for (int s = 0; s < kSaved; ++s) io.store(tape + s * H, saved[s]);
    io.store(tape + p.tape_width - H, io.load(at.hidden + unit));
  }
  io.store(at.carried + unit, carried);
  io.store(at.hidden + unit, at.keep ? hidden * io.load(at.keep + unit) : hidden);
  if (p.output) io.store(static_cast<T*>(p.output) + at.output + unit, hidden);
  if (at.is_last) {
    using A = Accumulator<T>;
    if (p.final_hidden) io.store(static_cast<A*>(p.final_hidden) + at.own + unit, hidden);
    if (p.final_carried) io.store(static_cast<A*>(p.final_carried) + at.own + unit, carried);
  }
}

// Takes the same units one step back.
template <class Cell, class T, class IO>
ASH_INLINE void advance(const RecurrentBackward& p, const Site<T>& at, int64_t, int64_t unit,
                        IO io) {
  constexpr int G = Cell::kGates;
  const int64_t H = at.width;
  const T* tape = static_cast<const T*>(p.tape) + at.packed * p.tape_width + unit;
  T* grads = static_cast<T*>(p.grad_gates) + at.packed * p.grad_width + unit;

  auto carried = io.load(at.carried + unit), grad = io.load(at.hidden + unit);
  if (at.keep) grad *= io.load(at.keep + unit);
  if (p.grad_output) grad += io.load(static_cast<const T*>(p.grad_output) + at.output + unit);
  if (at.is_last) {
    using A = Accumulator<T>;
    if (p.final_hidden) grad += io.load(static_cast<const A*>(p.final_hidden) + at.own + unit);
    if (p.final_carried) carried += io.load(static_cast<const A*>(p.final_carried) + at.own + unit);
  }
  decltype(carried) input[G], recurrent[G], saved[kSaved];
  ASH_UNROLL
  for (int s = 0; s < kSaved; ++s) saved[s] = io.load(tape + s * H);
  Cell::backward(saved, grad, carried, input, recurrent);
  io.store(at.carried + unit, carried);
  ASH_UNROLL
  for (int g = 0; g < G; ++g) {
    io.store(grads + g * H, input[g]);
    io.store(at.gates + g * H + unit, recurrent[g]);
  }
  if (G < kGradients) io.store(grads + G * H, recurrent[G - 1]);
}
