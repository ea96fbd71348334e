#include "recurrent_layers.h"

#include "cpu/tables.h"
#include "recurrent.h"

ASH_BEGIN_ISA

int64_t run(const RecurrentPlan&);
void run(const RecurrentForward&);

namespace {

Argument number(int64_t value) {
  Argument argument;
  argument.kind = Argument::kNumber, argument.number = value;
  return argument;
}

Argument tensor(void* data, DType dtype, int64_t size) {
  const int64_t stride = 1;
  Argument argument;
  argument.set_tensor(data, dtype, 1, &size, &stride);
  return argument;
}

Argument list() {
  Argument argument;
  argument.kind = Argument::kList;
  return argument;
}

// The caller's arguments, and those that we add for another kernel.
struct Call {
  std::vector<Argument> arguments;

  void add(std::string_view name, Argument value = {}) {
    value.name = name;
    arguments.push_back(std::move(value));
  }
};

template <class A>
void run_layers(const RecurrentLayers& p) {
  const int64_t D = p.directions, width = D * p.hidden, state_size = p.batch * width;
  std::vector<int64_t> plan((p.batch + 1) * (p.time + 2) - 1);
  const Table<A> tape(p.count, D * p.gates);
  Call common;
  for (const char* name : {"batch", "time", "sizes", "cell", "hidden"}) {
    common.add(name, p.given(name));
  }
  for (const char* name : {"mask", "keep", "scratch", "stacked", "projected", "sources"}) {
    common.add(name);
  }
  common.add("plan", tensor(plan.data(), kInt64, plan.size()));
  if (run(RecurrentPlan(common.arguments, p.dtype)) != p.count) {
    throw std::invalid_argument("batch_sizes do not sum to the number of tokens");
  }
  common.add("count", number(p.count)), common.add("positions", number(p.count));
  common.add("distinct", number(0)), common.add("tape_width", number(p.gates));
  common.add("tape", tensor(tape.data, p.wide, p.count * D * p.gates));
  common.add("output", tensor(p.output.data, p.wide, p.count * width));

  for (int64_t layer = 0; layer < p.layers; ++layer) {
    const Matrix& input = layer ? p.output : p.x;  // It is read before the scan writes over it.
    std::vector<Product> products;
    Argument weights = list(), biases = list();
    for (int64_t d = 0; d < D; ++d) {
      const Argument* own = &p.parameters[4 * (layer * D + d)];
      const Matrix projected{tape[0] + d * p.gates, p.wide, p.count, p.gates, D * p.gates};
      const Matrix weight = p.dense(own[0], p.gates, input.columns);
      products.push_back({projected, {{input, weight.flipped()}}, p.dense(own[2], 1, p.gates)});
      weights.items.push_back(own[1]), biases.items.push_back(own[3]);
    }
    multiply(products, p.wide);

    const auto state = [&](const std::vector<Argument>& states, size_t part) {
      if (part >= states.size()) return Argument{};
      A* all = static_cast<A*>(states[part].buffer(p.wide, {p.layers, state_size}));
      return tensor(all + layer * state_size, p.wide, state_size);
    };
    Call scan = common;
    scan.add("weights", weights), scan.add("biases", biases);
    scan.add("start_hidden", state(p.start, 0)), scan.add("start_carried", state(p.start, 1));
    scan.add("final_hidden", state(p.final, 0)), scan.add("final_carried", state(p.final, 1));
    run(RecurrentForward(scan.arguments, p.dtype));
  }
}

}  // namespace

void run(const RecurrentLayers& p) {
  if (p.dtype != p.wide) throw std::invalid_argument("expected float32 or float64");
  dispatch_wide(p, [&](auto element) { run_layers<decltype(element)>(p); });
}

ASH_END_ISA
