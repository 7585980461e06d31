// The contract for the kernel that preprocesses rows. It exists only on the CPU.
#pragma once

#include "kernels.h"

namespace odin {

// For each row: y = x[kept]; then, if asked, y = (y - mean) / deviation, where a flat row gives 0;
// then out[j] = weights[0][j] * y[f] + sum over t > 0 of weights[t][j] * (y[f + t] - y[f]), where
// f = firsts[j] and y = 0 past its end. The differences keep a flat stretch free of rounding.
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
