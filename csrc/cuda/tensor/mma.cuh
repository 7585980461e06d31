// float32 products on tensor cores.
//
// A tensor core reads only the first 11 bits of each operand (TF32), and rounds its sums towards
// zero. So operands are split in two, three products stand for one, and sums leave the core early.
//
// In a warp, g = lane / 4 and t = lane % 4. Of c (16 x 8) += a (16 x 8) b (8 x 8), a lane holds
//   a: (g, t) (g + 8, t) (g, t + 4) (g + 8, t + 4)      b: (t, g) (t + 4, g)
//   c: (g, 2t) (g, 2t + 1) (g + 8, 2t) (g + 8, 2t + 1)
// An index may be permuted wherever its operands agree. That lets X go straight from 16-byte loads
// into a fragment, and R from a c into an a, with no shuffle.
#pragma once

#include "../primitives.cuh"

namespace odin::cuda {
namespace {

using Tf32 = unsigned;  // a float's bits

#ifndef ODIN_HAS_MMA  // the host shim supplies its own
__device__ inline void mma(float (&c)[4], const Tf32 (&a)[4], const Tf32 (&b)[2]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#else
  __trap();  // backend_for keeps older code away from here
#endif
}
#endif

// Adds half of the last place that is read. It can lose a NaN, so another part must carry that.
__device__ inline Tf32 rounded(float value) { return __float_as_uint(value) + 0x1000u; }
__device__ inline float as_read(Tf32 bits) { return __uint_as_float(bits & 0xffffe000u); }

template <int kCount>
struct Split {
  Tf32 high[kCount], low[kCount];
};

template <int kCount>
__device__ Split<kCount> split(const float (&values)[kCount]) {
  Split<kCount> parts;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float high = as_read(rounded(values[i]));
    parts.high[i] = __float_as_uint(high);
    parts.low[i] = __float_as_uint(values[i] - high);
  }
  return parts;
}

// The small terms go first, while the sum is small too.
__device__ inline void add_small(float (&c)[4], const Split<4>& a, const Split<2>& b) {
  mma(c, a.low, b.high);
  mma(c, a.high, b.low);
}
__device__ inline void add_large(float (&c)[4], const Split<4>& a, const Split<2>& b) {
  mma(c, a.high, b.high);
}

// Z W' needs more care, as it all but cancels X, and rounding towards zero would shrink it alike in
// every row. So the high parts of a row of Z lie on one grid, and those of a row of W on another.
// Every partial sum of their products is then a whole number below 2^24, and nothing is rounded.
//
// This finds a row's grid. Adding its result to a value, and taking it off again, rounds to it.
class Grid {
 public:
  __device__ void include(double value) {
    largest_ = fmax(largest_, fabs(value));
    squares_ += value * value;
  }

  // Each value is at most 2^11 steps, and the row's length a little under 2^12.
  __device__ float shifter() const {
    const float bound = float(fmax(largest_, sqrt(squares_) / 1.9));
    return __uint_as_float(__float_as_uint(bound) & 0x7f800000u) * 0x1.8p13f;
  }

 private:
  double largest_ = 0, squares_ = 0;
};

// The low part is what the grid misses, which is more bits than a core reads. `whole` stands in for
// both parts beside the other operand's low one. The last two are what a core misses of each.
template <int kCount>
struct GridSplit {
  Tf32 high[kCount], low[kCount], whole[kCount], past_low[kCount], past_whole[kCount];

  __device__ void set(int i, float value, float shifter) {
    const float on_grid = (value + shifter) - shifter, rest = value - on_grid;
    high[i] = __float_as_uint(on_grid);
    low[i] = rounded(rest);
    whole[i] = rounded(value);
    past_low[i] = __float_as_uint(rest - as_read(low[i]));
    past_whole[i] = __float_as_uint(value - as_read(whole[i]));
  }
};

}  // namespace
}  // namespace odin::cuda
