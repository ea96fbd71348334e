// Shares out work that comes in rounds of a few microseconds, too short for a parallel region each.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace ash {

// Each of `size` tasks calls `join`. The first to come leads, and the others each serve one part of
// every round. The leader does any part that nobody has taken, so it never waits for a thread that
// has not come, and the tasks may as well run one after another.
class Crew {
 public:
  explicit Crew(int64_t size) : parts_(size) {}

  int64_t size() const { return parts_.size(); }

  template <class Lead>
  void join(Lead lead) {
    const int64_t own = arrivals_++;
    if (own == 0) {
      const Dismissal dismissal{*this};
      return lead();
    }
    while (wait_for(own, kOffered) != kDismissed) take(own);
  }

  // For the leader: runs body(0) ... body(size - 1), which must not throw.
  template <class Body>
  void share(const Body& body) {
    if (size() == 1) return body(0);
    body_ = &body;
    call_ = [](const void* erased, int64_t i) { (*static_cast<const Body*>(erased))(i); };
    for (int64_t i = 1; i < size(); ++i) parts_[i].state.store(kOffered, std::memory_order_release);
    body(0);
    for (int64_t i = 1; i < size(); ++i) take(i);
    for (int64_t i = 1; i < size(); ++i) wait_for(i, kDone);
  }

 private:
  enum State { kDone, kOffered, kTaken, kDismissed };
  struct alignas(64) Part {
    std::atomic<State> state{kDone};
  };
  struct Dismissal {
    Crew& crew;
    ~Dismissal() {
      for (Part& part : crew.parts_) part.state = kDismissed;
    }
  };

  void take(int64_t i) {
    State offered = kOffered;
    if (!parts_[i].state.compare_exchange_strong(offered, kTaken)) return;
    call_(body_, i);
    parts_[i].state.store(kDone, std::memory_order_release);
  }

  // A long wait means that the other thread has lost its core, so this one offers its own.
  State wait_for(int64_t i, State wanted) const {
    constexpr int64_t kSpins = 1 << 16;
    for (int64_t spins = 0;; ++spins) {
      const State state = parts_[i].state.load(std::memory_order_acquire);
      if (state == wanted || state == kDismissed) return state;
      if (spins > kSpins) std::this_thread::yield();
    }
  }

  std::vector<Part> parts_;
  std::atomic<int64_t> arrivals_{0};
  alignas(64) const void* body_ = nullptr;
  void (*call_)(const void*, int64_t) = nullptr;
};

}  // namespace ash
