// Threads are libtorch's, so that torch.set_num_threads is obeyed and no second pool competes.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "contract.h"

namespace ash {

// torch_parallel_for and torch_get_num_threads from libtorch's stable C interface, set at import.
// If they are null, kernels run on the caller's thread.
inline int32_t (*torch_parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*),
                                     void*);
inline int32_t (*torch_get_num_threads)(uint32_t*);

inline thread_local bool is_in_parallel = false;

// How many threads are worth waking for this many cycles of work.
inline int64_t threads_for(double cycles) {
  constexpr double kCyclesPerThread = 16384;
  uint32_t available = 1;
  if (!is_in_parallel && torch_get_num_threads) torch_get_num_threads(&available);
  return static_cast<int64_t>(std::clamp<double>(cycles / kCyclesPerThread, 1, available));
}

// Runs body(0) ... body(tasks - 1). Each thread starts on its own stretch of the tasks, whose data
// it is likely to hold in cache from the kernel before, and then helps the others with theirs.
template <class Body>
void parallel(int64_t tasks, int64_t threads, Body body) {
  threads = std::min(threads, tasks);
  if (threads <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task);
    return;
  }
  struct alignas(64) Stretch {
    std::atomic<int64_t> next;
    int64_t end;
  };
  struct Queue {
    Body& body;
    std::vector<Stretch> stretches;
  } queue{body, std::vector<Stretch>(threads)};
  for (int64_t i = 0; i < threads; ++i) {
    queue.stretches[i].next = tasks * i / threads;
    queue.stretches[i].end = tasks * (i + 1) / threads;
  }
  const auto drain = [](int64_t own, int64_t, void* context) {
    Queue& queue = *static_cast<Queue*>(context);
    struct Mark {
      Mark() { is_in_parallel = true; }
      ~Mark() { is_in_parallel = false; }
    } mark;
    for (size_t i = 0; i < queue.stretches.size(); ++i) {
      Stretch& stretch = queue.stretches[(own + i) % queue.stretches.size()];
      for (int64_t task; stretch.next < stretch.end && (task = stretch.next++) < stretch.end;) {
        queue.body(task);
      }
    }
  };
  if (torch_parallel_for(0, threads, 1, drain, &queue)) {
    throw std::runtime_error("a CPU kernel's thread failed, most likely for lack of memory");
  }
}

// Runs body(begin, end) over [0, size) in a few pieces per thread.
template <class Body>
void parallel_ranges(int64_t size, double cycles_each, Body body) {
  if (size == 0) return;
  const int64_t threads = threads_for(size * cycles_each);
  const int64_t piece = ceil_div(size, threads == 1 ? 1 : threads * 8);
  parallel(ceil_div(size, piece), threads,
           [&](int64_t task) { body(task * piece, std::min(size, (task + 1) * piece)); });
}

}  // namespace ash
