// With few latents a product is too shallow to repay loading and storing its block. But then their
// sums all fit in registers, and each vector of R is formed and used there.
#pragma once

#include "tiles.h"

namespace odin {
namespace {

constexpr int kFewLatents = kRegisters / 2;

template <class Real>
struct FewLatents {
  Input<Real> x;
  Input<Real> decoder;  // W', and then the offset
  const Real* z;        // rows of Z1
  Matrix<Real> zr, residual;
  Index rows;
  bool with_offset;

  // R = x - offset - Z W' and zr += Z' R. Returns lanes that add up to the squares of R.
  // Only if `whole` does it take off the offset, store R and sum its columns.
  Vector<Real> absorb(Index k, bool whole, Index begin, Index end, Lookahead& ahead) const {
    Vector<Real> squares = {};
    const auto run = [&](auto latents, Index) {
      squares = whole ? absorb<latents, true>(begin, end, ahead)
                      : absorb<latents, false>(begin, end, ahead);
    };
    with_constant<kFewLatents>(k, 0, run);
    return squares;
  }

 private:
  template <int kLatents, bool kWhole>
  __attribute__((noinline)) Vector<Real> absorb(Index begin, Index end, Lookahead& shared) const {
    const FewLatents self = *this;  // local copies cannot alias the stores
    Lookahead ahead = shared;
    Vector<Real> squares = {};
    for (Index c = begin; c < end; c += kLanes<Real>) {
      squares += self.template absorb_vector<kLatents, kWhole>(c, ahead);
    }
    shared = ahead;
    return squares;
  }

  template <int kLatents, bool kWhole>
  ODIN_INLINE Vector<Real> absorb_vector(Index c, Lookahead& ahead) const {
    constexpr int kStride = kLatents + 1;
    const Vector<Real> offset = with_offset ? load(decoder[kLatents] + c) : Vector<Real>{};
    Vector<Real> weights[kLatents], sums[kLatents + 1] = {}, squares = {};
    ODIN_UNROLL for (int i = 0; i < kLatents; ++i) weights[i] = load(decoder[i] + c);

    const auto take = [&](auto count, Index first) __attribute__((always_inline)) {
      constexpr int kRows = count;
      const Real* latents = z + first * kStride;
      ahead.after<2 * kLatents * kRows>();
      Vector<Real> misses[kRows];
      ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
        Lookahead::prefetch_near(address_of(x[first + r] + c) + 3 * kCacheLine);
        misses[r] = kWhole ? load(x[first + r] + c) - offset : load(x[first + r] + c);
      }
      ODIN_UNROLL for (int i = 0; i < kLatents; ++i) {
        ODIN_UNROLL for (int r = 0; r < kRows; ++r) misses[r] -=
            latents[r * kStride + i] * weights[i];
      }
      asm("" : "+r"(latents));  // reading the latents again is cheaper than spilling them
      ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
        ODIN_UNROLL for (int i = 0; i < kLatents; ++i) sums[i] +=
            latents[r * kStride + i] * misses[r];
        squares += misses[r] * misses[r];
        if (kWhole) sums[kLatents] += misses[r];
        if (kWhole) store(residual[first + r] + c, misses[r]);
      }
    };
    // A row's subtractions wait on one another, so four rows go together.
    Index first = 0;
    for (; first + 4 <= rows; first += 4) take(std::integral_constant<int, 4>{}, first);
    for (; first < rows; ++first) take(std::integral_constant<int, 1>{}, first);

    ODIN_UNROLL for (int i = 0; i < kLatents + kWhole; ++i)
        store(zr[i] + c, load(zr[i] + c) + sums[i]);
    return squares;
  }
};

}  // namespace
}  // namespace odin
