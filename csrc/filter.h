// The contract for the kernel that preprocesses rows. It exists only on the CPU.
#pragma once

#include "kernels.h"

namespace odin {

// For each row: y = x[kept]; then, if asked, y = (y - mean) / deviation, where a flat row gives 0;
// then out[j] = sum over t of weights[t][j] * y[firsts[j] + t], with y = 0 past its end.
// No bit of a row's result depends on the other rows.
struct Filter {
  DType dtype;  // of Real: float32 or float64
  Index rows;
  Index width;    // of y and of out
  const void* x;  // Real, with a channel stride of 1
  Index row_stride;
  const Index* kept;  // (width)
  bool standardise;
  Index window;         // 0 for out = y
  const Index* firsts;  // (width)
  const void* weights;  // Real (window, width)
  void* out;            // Real (rows, width)
};

}  // namespace odin
