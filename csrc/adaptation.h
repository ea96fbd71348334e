// What the blocks work out beside their losses, in float32 or float64.
//
// Each step is a few dozen small operations, whose launches would cost more than the losses do. The
// mathematics is that of the `reference` in the op's file under adversharing/ops.
#pragma once

#include "contract.h"

namespace ash {

// A number, or one wide value on the device.
struct Scalar {
  double number;
  void* at = nullptr;
};

// Where a class is moved to, along this column. The values are scattered, with a variance of 1.
template <class A>
ASH_ANYWHERE A class_code(int64_t label, int64_t column) {
  const int64_t c = (label % 251 + 1) % 251, j = column + 1;
  return 97 * c * j * (c + j + 5) % 251 / A(72.5) - A(1.73);
}

struct RowsKernel : Kernel {
  using Kernel::Kernel;

 protected:
  int64_t* integers(std::string_view name, Size size) const {
    return static_cast<int64_t*>(given(name).buffer(kInt64, size));
  }
  bool* flags(std::string_view name, Size size) const {
    return static_cast<bool*>(given(name).buffer(kBool, size));
  }
  Scalar scalar(std::string_view name) const {
    const Argument& value = given(name);
    return value.kind == Argument::kTensor ? Scalar{0, value.buffer(wide, 1)}
                                           : Scalar{value.real()};
  }
  // Indices below `limit`, or -1. On a GPU the caller has had the device check them.
  const int64_t* indices_or_unknown(std::string_view name, int64_t size, int64_t limit) const {
    const int64_t* values = integers(name, size);
    for (int64_t i = 0; given(name).on_host && i < size; ++i) {
      if (values[i] != -1) check_index(values[i], limit);
    }
    return values;
  }
};

// Returns whether the call is one of a step's several. See ops/adaptation/survey.py.
struct Survey : RowsKernel {
  using RowsKernel::RowsKernel;
  using Result = bool;
  int64_t rows = given("domain").size, domains = given("coverage").shape[1];
  const int64_t* domain = indices_or_unknown("domain", rows, domains);
  Matrix coverage = dense(given("coverage"), 2, domains);
  Matrix member = dense(given("member"), rows, domains);
  bool* roles = flags("roles", {3, domains});  // present, labelled and unlabelled
  bool* partial = static_cast<bool*>(given("partial").optional(kBool, 1));  // the result, on CUDA
};

// See ops/bound/task_gradient.py. The gradients have the kernel's dtype, and the state is wide.
struct MeetTask : RowsKernel {
  using RowsKernel::RowsKernel;
  int64_t size = given("task").size, rank = given("sketch").shape[0];
  int64_t dim = given("sketch").shape[1], domains = given("coverage").shape[1];
  int64_t rows = given("member").shape[0], positions = size / std::max<int64_t>(rows * dim, 1);
  const void* task = given("task").buffer(dtype, {rows, positions, dim});
  const void* sent = given("sent").optional(dtype, size);
  void* allowed = sent ? given("allowed").buffer(dtype, size) : nullptr;
  Matrix member = dense(given("member"), rows, domains);
  Scalar bound = scalar("bound"), unit = scalar("unit");
  double decay = given("decay").real();
  int64_t roll = given("roll").count();
  bool learns = given("learns").count();
  void* strength = given("strength").buffer(wide, 2);
  Matrix coverage = dense(given("coverage"), 2, domains);
  Matrix sketch = dense(given("sketch"), rank, dim);
};

// See ops/adaptation/like_with_like.py.
struct LikeWithLike : RowsKernel {
  using RowsKernel::RowsKernel;
  int64_t rows = given("x").shape[0], dim = given("x").shape[1];
  int64_t domains = given("roles").shape[1], rank = given("sketch").shape[0];
  int64_t most_compared = given("most_compared").count();
  bool apart = given("apart").count();
  double temperature = given("temperature").real();
  Matrix x = dense(given("x"), rows, dim), out = dense(given("out"), rows, dim);
  const int64_t* domain = indices_or_unknown("domain", rows, domains);
  const bool* roles = flags("roles", {3, domains});
  // These two are read, and then overwritten.
  void* weights = given("weights").buffer(wide, rows);
  int64_t* classes = given("classes").kind ? integers("classes", rows) : nullptr;
  // Without a sketch, no direction is hidden and these are left alone.
  Matrix sketch = optional(given("sketch"), rank, dim);
  Matrix basis = dense(given("basis"), sketch.rows, dim);
  void* moving = given("moving").buffer(wide, rows);  // 1 for a row that gets a gradient, or 0
};

constexpr int64_t kLevels = 4096;  // of how sure a guess is
constexpr double kSlack = 1e-6;    // so that rounding decides no tie

// `margin` is the best class's lead over the next.
template <class A>
ASH_ANYWHERE int64_t level_of(A margin) {
  return !(margin > 0) ? 0 : margin * 64 < kLevels - 2 ? int64_t(margin * 64) : kLevels - 2;
}

// See ops/adaptation/self_training.py. On the CPU, returns whether any row is to be aligned.
struct SelfTraining : RowsKernel {
  using RowsKernel::RowsKernel;
  using Result = bool;
  int64_t rows = given("logits").shape[0], classes = given("logits").shape[1];
  int64_t domains = given("mix").shape[0], held = given("owners").size;
  Matrix logits = dense(given("logits"), rows, classes);
  const int64_t* domain = indices_or_unknown("domain", rows, domains);
  const int64_t* labels = indices_or_unknown("labels", rows, classes);
  const void* weights = given("weights").buffer(wide, rows);
  const int64_t* steps = integers("steps", 1);
  int64_t total_steps = given("total_steps").count();

  int64_t* counts = integers("counts", {domains + 1, classes + 1});
  Matrix recent = dense(given("recent"), held, classes);
  int64_t* owners = const_cast<int64_t*>(given("owners").indices(held, domains + 1));
  int64_t* clock = integers("clock", 2);
  Matrix told = dense(given("told"), domains, classes), mix = dense(given("mix"), domains, classes);
  Matrix offsets = dense(given("offsets"), domains, classes);
  Matrix biases = dense(given("biases"), domains + 1, classes);

  double start = given("start").real(), start_if_told = given("start_if_told").real();
  double prior = given("prior").real(), sharpness = given("sharpness").real();
  double drift = given("drift").real(), early_drift = given("early_drift").real();
  double first_share = given("first_share").real(), growth = given("growth").real();
  double last_share = given("last_share").real(), guess_weight = given("guess_weight").real();

  int64_t *targets = integers("targets", rows), *aligned = integers("aligned", rows);
  void* loss_weights = given("loss_weights").buffer(wide, rows);
  Matrix loss_biases = dense(given("loss_biases"), rows, classes);

  // The weight of a guess, when `surer` of the held guesses that are `like` it are surer.
  ASH_ANYWHERE double trust(double since, int64_t surer, int64_t like) const {
    const double grown = first_share + growth * since;
    const double share = grown < last_share ? grown : last_share;
    const bool is_used = double(surer) / (like ? like : 1) < share - kSlack;
    return !is_used ? 0 : guess_weight * (share < 0.5 ? 2 * share : 1);
  }
};

}  // namespace ash
