// The CUDA backend's table: each entry picks the kernel for the problem's dtype.
#include "backend.h"
#include "decode.cuh"
#include "decode_backward.cuh"
#include "finish.cuh"
#include "sweep.cuh"

namespace odin::cuda {
namespace {

#define ODIN_FOR_DATA(function, dtype)                   \
  (dtype == DType::kFloat32    ? function<float>         \
   : dtype == DType::kFloat64  ? function<double>        \
   : dtype == DType::kBFloat16 ? function<__nv_bfloat16> \
                               : function<__half>)
#define ODIN_FOR_REAL(function, dtype) \
  (dtype == DType::kFloat64 ? function<double> : function<float>)

Index decode(const Decode& args, const Context& context) {
  return ODIN_FOR_DATA(decode_as, args.dtype)(args, context);
}
Index decode_backward(const DecodeBackward& args, const Context& context) {
  return ODIN_FOR_DATA(decode_backward_as, args.dtype)(args, context);
}
Index sweep(const Sweep& args, const Context& context) {
  return ODIN_FOR_DATA(sweep_as, args.dtype)(args, context);
}
Index errors(const Errors& args, const Context& context) {
  return ODIN_FOR_REAL(errors_as, args.dtype)(args, context);
}
Index gradient(const Gradient& args, const Context& context) {
  return ODIN_FOR_REAL(gradient_as, args.dtype)(args, context);
}
bool can_sweep(const Problem& problem) {
  return ODIN_FOR_DATA(can_sweep_as, problem.dtype)(problem);
}

const Backend kBackend{"cuda",   decode,    decode_backward, sweep,  errors,
                       gradient, can_sweep, nullptr,         nullptr};

}  // namespace

const Backend* backend_for(int device) {
  // Asking about a kernel fails unless the driver works and has code for this card.
  const Launcher launcher({nullptr, 0, device, nullptr});
  launcher.resident_blocks(decode_kernel<float>, kTileThreads, 0);
  return &kBackend;
}

}  // namespace odin::cuda
