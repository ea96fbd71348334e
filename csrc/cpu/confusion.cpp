#include "cpu/activations.h"
#include "cpu/domains.h"

ASH_BEGIN_ISA

namespace {

// Returns the loss. The first `batch` rows of `grads` get the logits' gradient from the guess's
// cross-entropy, which trains the network; the rest, from its distance to uniform, which trains x.
template <class A>
double compare(const Confusion& p, const Membership<A>& members, const Table<A>& grads) {
  const int64_t K = p.domains;
  const A log_count = std::log(A(K));
  const auto is_present = [](double total) { return total > 0; };
  const A present =
      std::max<int64_t>(1, std::count_if(members.totals.begin(), members.totals.end(), is_present));
  double loss = 0;
  for (int64_t i = 0; i < p.batch; ++i) {
    const A *logits = p.logits.line<A>(i), top = *std::max_element(logits, logits + K);
    const A weight = p.balanced ? members.share(i) / present : members.share_of_all(i);
    A *learning = grads[i], *fooling = grads[p.batch + i];
    transform(learning, K, [&](auto logit) { return exp(logit - top); }, logits);
    const A total = std::accumulate(learning, learning + K, A(0));
    transform(learning, K, [&](auto e) { return weight / total * e; }, learning);
    transform(fooling, K, [&](auto chance) { return chance - weight / K; }, learning);
    if (members.domain[i] < 0) continue;
    learning[members.domain[i]] -= weight;
    const A mean = std::accumulate(logits, logits + K, A(0)) / K;
    loss += weight * (2 * (top + std::log(total)) - logits[members.domain[i]] - mean - log_count);
  }
  return loss;
}

template <class A>
void confusion(const Confusion& p) {
  const int64_t B = p.batch;
  const auto &network = p.network, &grads = p.grads;
  const Membership<A> members(p);
  const Standardised<A> z(p, members, 1);
  const Table<A> hidden(B, p.width), grad_logits(2 * B, p.domains);
  multiply({{hidden, {{z, network.hidden.flipped()}}, network.hidden_bias}}, p.wide);
  transform(hidden[0], B * p.width, [](auto h) { return relu(h); }, hidden[0]);
  multiply({{p.logits, {{hidden, network.output.flipped()}}, network.output_bias}}, p.wide);
  *static_cast<A*>(p.loss) = compare(p, members, grad_logits);
  if (!grads.hidden.data && !p.grad_x.data) return;

  const Table<A> grad_hidden(2 * B, p.width);
  multiply({{grad_hidden, {{grad_logits, network.output}}}}, p.wide);
  for (A* grad : {grad_hidden[0], grad_hidden[B]}) {
    transform(
        grad, B * p.width, [](auto g, auto h) { return where_active(h, g); }, grad, hidden[0]);
  }
  std::vector<Product> products;
  if (grads.hidden.data) {
    const Matrix first = grad_hidden.rows_from(0, B), second = grad_logits.rows_from(0, B);
    products.push_back({grads.hidden, {{first.flipped(), z}}, {}, grads.hidden_bias});
    products.push_back({grads.output, {{second.flipped(), hidden}}, {}, grads.output_bias});
  }
  if (p.grad_x.data)
    products.push_back({p.grad_x, {{grad_hidden.rows_from(B, B), network.hidden}}});
  multiply(products, p.wide);
  if (p.grad_x.data) z.backward();
}

}  // namespace

void run(const Confusion& p) {
  dispatch_wide(p, [&](auto element) { confusion<decltype(element)>(p); });
}

ASH_END_ISA
