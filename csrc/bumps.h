// The contracts for the kernels of bumps: one to use a bend, and two to fit it. They exist only on
// the CPU, and only in float64, as neighbouring bumps nearly cancel.
//
// The bump of a distance d is (1 + d) exp(-d). Points are first clamped to plus or minus `limit`.
#pragma once

#include "kernels.h"

namespace odin {

// For each row, with d[c] the distance from x * scales to centre c:
//   out = (1 - min(min(d) / reach, 1)^4)^2 * heights bump(d)
// No bit of a row's result depends on the other rows.
struct Bumps {
  Index rows;
  Index inputs;
  Index count;  // of centres, >= 1
  Index outputs;
  const double* x;  // (rows, inputs), with a column stride of 1
  Index row_stride;
  const double* scales;  // (inputs)
  double limit;
  const double* centres;  // (count, inputs)
  const double* heights;  // (outputs, count)
  double reach;
  double* out;  // (rows, outputs)
};

// Every bump at every point, and each point's distance from the nearest centre. For that, a centre
// of the point's own fold counts as `hidden` farther off.
struct BumpTable {
  Index rows;
  Index inputs;
  Index count;           // of centres, >= 1
  const double* points;  // (rows, inputs)
  const double* folds;   // (rows)
  double limit;
  const double* centres;        // (count, inputs)
  const double* centres_folds;  // (count)
  double hidden;
  double* table;    // (rows, count)
  double* nearest;  // (rows)
};

// Fills chosen[given:]. Each is the first of the points that are farthest from all chosen before.
struct Farthest {
  Index rows;  // >= 1
  Index inputs;
  const double* points;  // (rows, inputs)
  Index given;           // >= 1
  Index count;
  Index* chosen;  // (count)
};

}  // namespace odin
