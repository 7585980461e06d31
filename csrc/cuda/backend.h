#pragma once

#include "../kernels.h"

namespace odin::cuda {

// Throws std::runtime_error, with the cause, if the kernels cannot run on this device.
const Backend* backend_for(int device);

}  // namespace odin::cuda
