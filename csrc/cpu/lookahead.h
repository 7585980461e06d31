// Software prefetching, spread thinly through the arithmetic. A burst would fill the core's miss
// buffers, and stall the loads that the arithmetic is waiting for.
#pragma once

#include "vector.h"

namespace odin {
namespace {

constexpr Index kCacheLine = 64;

inline std::uintptr_t address_of(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data);
}

// Asks for a region of memory at the pace of the vector multiply-adds that precede its use. A
// prefetch cannot fault, so the region may reach past the end of the data.
class Lookahead {
 public:
  // Stands still, on memory that exists: asking for any other walks the page tables every time.
  Lookahead() : position_(address_of(kIdle)) {}
  // With a stride, it goes on to the next row of as many bytes and multiply-adds, and so on.
  Lookahead(std::uintptr_t address, Index bytes, Index multiply_adds, Index stride = 0)
      : position_(address), pace_(ceil_div(bytes << kFraction, multiply_adds)) {
    // A row that starts within a line ends in one more.
    const Index gap = stride - bytes - kCacheLine;
    if (gap > 0) row_end_ = address + bytes + kCacheLine, gap_ = gap, stride_ = stride;
  }

  // Asks for most lines more than once, which is cheaper than a branch that is hard to predict.
  template <int kMultiplyAdds>
  ODIN_INLINE void after() {
    constexpr int kLines = ceil_div(kMultiplyAdds * kVectorBytes, kCacheLine * kFastestPace);
    ODIN_UNROLL for (int line = 0; line < kLines; ++line) {
      prefetch(position_ + line * kCacheLine);
    }
    position_ += (pace_ * kMultiplyAdds + (1 << kFraction) - 1) >> kFraction;
    if (__builtin_expect(position_ >= row_end_, false)) {
      position_ = row_end_ + gap_;
      row_end_ += stride_;
    }
  }

  // Into L2, and into L1.
  static ODIN_INLINE void prefetch(std::uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
  static ODIN_INLINE void prefetch_near(std::uintptr_t address) {
    __builtin_prefetch(reinterpret_cast<const void*>(address));
  }

 private:
  static constexpr int kFastestPace = 8;  // multiply-adds a vector; past it, lines are skipped
  static constexpr int kFraction = 10;    // bits
  static constexpr char kIdle[16 * kCacheLine] = {};
  std::uintptr_t position_;
  Index pace_ = 0;  // bytes a multiply-add, in fixed point
  std::uintptr_t row_end_ = UINTPTR_MAX;
  Index gap_ = 0, stride_ = 0;
};

struct NoLookahead {
  template <int kMultiplyAdds>
  ODIN_INLINE void after() {}
};

}  // namespace
}  // namespace odin
