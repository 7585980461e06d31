#pragma once

#include "../kernels.h"

namespace odin::cuda {

// Throws std::runtime_error, with the cause, if the kernels cannot run on this device.
const Backend* backend_for(int device);

// Which of the compiled sweeps a problem gets, so that Python can check each before its first use.
struct SweepRoute {
  const char* name;  // null if there is none
  int latents;       // the most that it takes
};
SweepRoute sweep_route(const Problem& problem);

}  // namespace odin::cuda
