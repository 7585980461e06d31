// The contract for the kernel that completes rows with gaps or uneven noise. It exists only on the
// CPU.
#pragma once

#include "kernels.h"

namespace odin {

// No model is exact, so a few values that claim to be must not silence all the others. The cap is
// found in so many rounds, each of which solves for it as if no more values were above it.
constexpr int kMostOverMean = 20, kCappingRounds = 3;

// For each row, with V = axes and P = diag(priors):
//   a value is observed if it is not NaN and w = weight * is_used is above 0; c counts those
//   w is capped at kMostOverMean times its own mean over those, which is the row's level
//   u = w / max(typical, level), and d = x - mean; both are 0 in a gap
//   scores s = A^-1 V (u d), where A = V diag(u) V' + P
//   e = sqrt(u n / c) (d - V's)
//   out = mean + e + V'(s + P s - V e)
// With orthonormal axes, that is x itself where u is 1 throughout, and then x is copied.
// A negative or infinite weight, or an infinite value that is observed, gives NaN in s and in out.
// With a null `resolved`, s is read from `scores`, which spares most of the work.
// No bit of a row's result depends on the other rows.
struct Complete {
  DType dtype;  // of Real: float32 or float64
  Index rows;
  Index channels;  // n >= 1
  Index rank;      // r >= 1
  const void* x;   // Real, with a channel stride of 1
  Index row_stride;
  const void* weights;  // Real, likewise; or null for 1
  Index weights_stride;
  const void* is_used;  // Real (n): 0 or 1
  double typical;
  const void* mean;    // Real (n)
  const void* axes;    // Real (r, n)
  const void* priors;  // Real (r), each above 0
  void* scores;        // Real (rows, r)
  void* resolved;      // Real (rows, r): the diagonal of I - A^-1 P; or null
  Index* observed;     // (rows): c
  void* out;           // Real (rows, n), or null
};

}  // namespace odin
