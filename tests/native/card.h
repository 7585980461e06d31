// The card for the harness: a real one when built with ODIN_REAL_GPU, and otherwise the shim.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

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
static void* const stream = nullptr;
#else
static const auto allocate = harness::host_memory;
static void finish() {}
static void before_run(int run) { shim::reverse_blocks = run % 2; }
static void* const stream = &shim::the_stream;
#endif

static harness::Machine card(const odin::Backend* backend) {
  return {backend, allocate, finish, before_run, stream};
}
