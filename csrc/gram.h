// The contract for the kernel that forms a Gram matrix. It exists only on the CPU.
#pragma once

#include "kernels.h"

namespace odin {

// out = Y'Y for Y = [(x - offset) * scale, 1], with every operation in float64.
struct Gram {
  DType dtype;  // of x: float32 or float64
  Index rows;
  Index channels;  // n >= 1
  const void* x;   // (rows, n)
  Index row_stride;
  Index channel_stride;
  const double* offset;  // (n), optional
  double scale;
  double* out;  // (n + 1, n + 1)
};

}  // namespace odin
