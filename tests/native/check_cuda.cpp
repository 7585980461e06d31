// Checks the CUDA backend: on a GPU when built with ODIN_REAL_GPU, and otherwise through the shim.
#include <cuda_runtime.h>

#include <stdexcept>

#include "cuda/backend.h"
#include "harness.h"

#ifdef ODIN_REAL_GPU
static void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
// Pinned memory, which both the card and the oracle can address.
static std::shared_ptr<void> allocate(odin::Index bytes) {
  void* memory;
  require(cudaMallocHost(&memory, std::max<odin::Index>(bytes, 1)));
  return {memory, cudaFreeHost};
}
static void finish() { require(cudaDeviceSynchronize()); }
static void before_run(int) {}
#else
static const auto allocate = harness::host_memory;
static void finish() {}
static void before_run(int run) { shim::reverse_blocks = run % 2; }
#endif

int main(int argc, char** argv) try {
  return harness::run_cases({odin::cuda::backend_for(0), allocate, finish, before_run}, argc, argv);
} catch (const std::exception& error) {
  std::printf("FAILED: %s\n", error.what());
  return 1;
}
