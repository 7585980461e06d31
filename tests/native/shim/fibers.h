// CUDA threads as fibers, which take turns on one operating-system thread and change over only at a
// barrier. ThreadSanitizer is told that they are threads which nothing but the barriers orders.
#pragma once

#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <functional>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define IF_WATCHING_RACES(...) __VA_ARGS__
#else
#define IF_WATCHING_RACES(...)
#endif
// For the shim's own bookkeeping, which is not under test.
#define UNWATCHED __attribute__((no_sanitize("thread", "address")))

namespace shim {

struct Fiber {
  ucontext_t start;
  void* resume[5];  // for __builtin_setjmp
  bool can_resume;
  void* for_sanitizer;
  Fiber* next;
  unsigned index;
};

struct Queue {
  UNWATCHED void push(Fiber* fiber) {
    fiber->next = nullptr;
    last = (first ? last->next : first) = fiber;
  }
  UNWATCHED Fiber* pop() {
    Fiber* fiber = first;
    if (fiber) first = fiber->next;
    return fiber;
  }
  Fiber *first = nullptr, *last = nullptr;
};

constexpr unsigned kMostFibers = 1024;
inline Fiber host, fibers[kMostFibers], *current = &host;
inline Queue ready;

// swapcontext would make a system call each time, and AddressSanitizer would clear the whole stack.
UNWATCHED __attribute__((noinline)) inline void enter(Fiber& fiber) {
  if (fiber.can_resume) __builtin_longjmp(fiber.resume, 1);
  setcontext(&fiber.start);
}

// noipa: the optimiser cannot see that other fibers run before this returns.
UNWATCHED __attribute__((noipa)) inline void give_way() {
  Fiber* const self = current;
  current = ready.pop();
  if (!current) std::fputs("every thread waits at a barrier\n", stderr), std::abort();
  IF_WATCHING_RACES(__tsan_switch_to_fiber(current->for_sanitizer, __tsan_switch_to_fiber_no_sync));
  self->can_resume = true;
  if (!__builtin_setjmp(self->resume)) enter(*current);
}

class Barrier {
 public:
  explicit Barrier(unsigned count) : count_(count) {}

  UNWATCHED void wait() {
    // Two in turn, or a fiber that has hurried on to the next meeting would pass on its later
    // writes.
    [[maybe_unused]] char* meeting = meetings_ + parity_;
    IF_WATCHING_RACES(__tsan_release(meeting));
    if (++arrived_ < count_) {
      waiting_.push(current);
      give_way();
    } else {
      arrived_ = 0, parity_ ^= 1;
      while (Fiber* fiber = waiting_.pop()) ready.push(fiber);
    }
    IF_WATCHING_RACES(__tsan_acquire(meeting));
  }

 private:
  unsigned count_, arrived_ = 0, parity_ = 0;
  char meetings_[2];
  Queue waiting_;
};

// Starting a fiber is slow under the sanitizers, so they are kept for good.
class Team {
 public:
  UNWATCHED static void run(unsigned count, const std::function<void()>& job) {
    IF_WATCHING_RACES(host.for_sanitizer = __tsan_get_current_fiber());
    job_ = &job, running_ = count;
    for (; started_ < count; ++started_) start(fibers[started_]);
    for (unsigned i = 0; i < count; ++i) ready.push(fibers + i);
    IF_WATCHING_RACES(__tsan_release(&job_));
    give_way();
    IF_WATCHING_RACES(__tsan_acquire(&running_));
  }

 private:
  UNWATCHED static void start(Fiber& fiber) {
    constexpr std::size_t kStackBytes = 128 * 1024;
    getcontext(&fiber.start);
    fiber.start.uc_stack = {std::malloc(kStackBytes), 0, kStackBytes};
    makecontext(&fiber.start, work, 0);
    fiber.index = unsigned(&fiber - fibers);
    IF_WATCHING_RACES(fiber.for_sanitizer = __tsan_create_fiber(0));
  }

  UNWATCHED static void work() {
    for (;; give_way()) {
      IF_WATCHING_RACES(__tsan_acquire(&job_));
      (*job_)();
      IF_WATCHING_RACES(__tsan_release(&running_));
      if (--running_ == 0) ready.push(&host);
    }
  }

  static inline const std::function<void()>* job_;
  static inline unsigned started_, running_;
};

}  // namespace shim
