// The host side of a launch. Nothing here allocates or waits, so every call can be captured.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "../support.h"

namespace odin::cuda {
namespace {

inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next caller would be blamed for it
  throw std::runtime_error(std::string(doing) + ": " + cudaGetErrorString(status));
}

// Into how many shares to cut the rows: whole waves, enough that no sum in Real runs over too many
// rows, and no more than there are batches.
inline Index count_row_shares(Index rows, Index wave, Index batch_rows) {
  constexpr Index kMostRowsPerShare = 4096;
  return clamp(round_up(ceil_div(rows, kMostRowsPerShare), wave), 1, ceil_div(rows, batch_rows));
}

// Makes the tensors' device current while it lives, and launches on the caller's stream.
class Launcher {
 public:
  explicit Launcher(const Context& context)
      : device_(context.device), stream_(static_cast<cudaStream_t>(context.stream)) {
    check(cudaGetDevice(&previous_), "finding the current CUDA device");
    if (previous_ != device_) check(cudaSetDevice(device_), "selecting the CUDA device");
  }
  ~Launcher() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  // How many blocks of this kernel the whole card runs at once.
  template <class Function>
  Index resident_blocks(Function kernel, int threads, Index shared_bytes) const {
    int multiprocessors = 0, each = 0;
    check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device_),
          "counting multiprocessors");
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, shared_bytes),
          "finding a kernel's occupancy");
    return multiprocessors * greater(each, 1);
  }

  template <class... Parameters, class... Arguments>
  void launch(const char* name, void (*kernel)(Parameters...), dim3 grid, int threads,
              Index shared_bytes, Arguments... arguments) const {
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = dim3(threads);
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream_;
    check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
  }

 private:
  int device_;
  int previous_ = 0;
  cudaStream_t stream_;
};

}  // namespace
}  // namespace odin::cuda
