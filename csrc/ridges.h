// The contract for the kernel that solves ridge regressions. It exists only on the CPU, and only in
// float64, as the systems are badly conditioned.
#pragma once

#include "kernels.h"

namespace odin {

// Solves (grams[s] + ridges[r] penalty) out[s, :, r] = pulls[s] for every s and r. The matrices are
// symmetric, and only their upper triangles are read. A sum that is not positive definite gives NaN
// or infinity. No bit of a result depends on the other systems, or on the number of threads.
struct Ridges {
  Index systems;          // S >= 1
  Index count;            // of ridges, R >= 1
  Index size;             // m >= 1
  Index targets;          // d >= 1
  const double* grams;    // (S, m, m)
  const double* penalty;  // (m, m)
  const double* ridges;   // (R)
  const double* pulls;    // (S, m, d)
  double* out;            // (S, m, R, d)
};

}  // namespace odin
