// The CUDA backend's table: each entry picks the kernel for the problem's dtype.
#include "backend.h"
#include "decode.cuh"
#include "decode_backward.cuh"
#include "finish.cuh"
#include "one_read_sweep.cuh"
#include "tensor/sweep.cuh"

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
Index errors(const Errors& args, const Context& context) {
  return ODIN_FOR_REAL(errors_as, args.dtype)(args, context);
}
Index gradient(const Gradient& args, const Context& context) {
  return ODIN_FOR_REAL(gradient_as, args.dtype)(args, context);
}

// The sweep for a problem, or null where it goes to cuBLAS through the torch twin. Past five
// latents two reads on tensor cores beat one read without them, unless there is so little to read
// that the launches decide.
Kernel<Sweep> choose_sweep(const Problem& problem) {
  constexpr Index kFewElements = 1 << 23;
  const bool is_double = problem.dtype == DType::kFloat64;
  const bool is_light = problem.latents <= 5 || problem.rows * problem.channels < kFewElements;
  if (ODIN_FOR_DATA(fits_one_read, problem.dtype)(problem) && (is_light || is_double)) {
    return ODIN_FOR_DATA(one_read_sweep, problem.dtype);
  }
  return is_double || problem.latents > kMostTensorLatents ? nullptr : tensor_sweep;
}

Index sweep(const Sweep& args, const Context& context) {
  const Kernel<Sweep> chosen = choose_sweep(args);
  if (!chosen) throw std::runtime_error("sweep: too many channels or latents");
  return chosen(args, context);
}

template <bool kHasSweeps>
bool can_sweep(const Problem& problem) {
  return kHasSweeps && choose_sweep(problem);
}

template <bool kHasSweeps>
const Backend kBackend{"cuda", decode,   decode_backward,      sweep,
                       errors, gradient, can_sweep<kHasSweeps>};

}  // namespace

const Backend* backend_for(int device) {
  // This fails unless the driver works and has code for this card.
  const Launcher on_device({nullptr, 0, device, nullptr});
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, latents_kernel), "loading the kernels");
  // Both sweeps need 8.0, for its shared memory or for TF32. A newer card may be running older
  // code.
  return attributes.ptxVersion >= 80 ? &kBackend<true> : &kBackend<false>;
}

SweepRoute sweep_route(const Problem& problem) {
  const Kernel<Sweep> chosen = choose_sweep(problem);
  if (!chosen) return {};
  return chosen == tensor_sweep ? SweepRoute{"tensor cores", tensor_latents(problem.latents)}
                                : SweepRoute{"one read", one_read_latents(problem.latents)};
}

}  // namespace odin::cuda
