// The contract for the kernel that sums bumps. It exists only on the CPU, and only in float64, as
// neighbouring bumps nearly cancel.
#pragma once

#include "kernels.h"

namespace odin {

// For each row, with d[c] the distance from clamp(x * scales) to centre c:
//   out = (1 - min(min(d) / reach, 1)^4)^2 * heights ((1 + d) exp(-d))
// No bit of a row's result depends on the other rows.
struct Bumps {
  Index rows;
  Index inputs;
  Index count;  // of centres, >= 1
  Index outputs;
  const double* x;  // (rows, inputs), with a column stride of 1
  Index row_stride;
  const double* scales;   // (inputs)
  double limit;           // the clamp is to plus or minus this
  const double* centres;  // (count, inputs)
  const double* heights;  // (outputs, count)
  double reach;
  double* out;  // (rows, outputs)
};

}  // namespace odin
