// Just enough of CUDA to run the real device source, with its real launch geometry, on a CPU.
//
// Every CUDA thread is a thread to ThreadSanitizer, which so sees a missing barrier, and
// shared memory is a poisoned heap block of the requested size, so AddressSanitizer sees an
// overrun. Blocks run one after another, in either order: if two wrote one address, or one relied
// on another, the results of the two orders would differ.
#pragma once

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "fibers.h"

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define ODIN_SHARED_MEMORY shim::block->shared.data()

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
#define threadIdx shim::self().index
#define blockIdx shim::self().block_index
inline dim3 blockDim, gridDim;

namespace shim {

inline bool reverse_blocks = false;
inline const bool is_faulty = std::getenv("FAULTY");  // turns on the faults that the tests plant
constexpr int kMultiprocessors = 3;                   // few, so that blocks have to loop

// The card is of compute capability 8.6, whose shared memory is the smallest since 8.0, or
// else 7.5.
inline const bool is_turing = std::getenv("TURING");
constexpr int kSharedWithoutAsking = 48 * 1024;
inline std::map<void*, int> shared_asked_for;

inline char the_stream;  // a launch on any other is refused

struct Warp {
  Barrier barrier{32};
  double exchange[2][32];
  float fragments[2][32][6];
};

struct Block {
  Block(unsigned threads, std::size_t bytes)
      : barrier(threads), warps(threads / 32), shared(bytes) {}
  Barrier barrier;
  std::deque<Warp> warps;
  std::vector<char> shared;
};
inline Block* block;

struct Copy {
  void* to;
  const void* from;
  std::size_t bytes;
};

struct Thread {
  dim3 index, block_index;
  unsigned meetings;  // of its warp; alternating buffers save a barrier
  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> in_flight;
};
inline Thread threads[kMostFibers];
inline Thread& self() { return threads[current->index]; }

}  // namespace shim

inline void __syncthreads() { shim::block->barrier.wait(); }

template <class T>
T __shfl_xor_sync(unsigned, T value, int mask) {
  shim::Warp& warp = shim::block->warps[threadIdx.x / 32];
  double* exchange = warp.exchange[shim::self().meetings++ % 2];
  exchange[threadIdx.x % 32] = value;
  warp.barrier.wait();
  return T(exchange[threadIdx.x % 32 ^ mask]);
}

inline float4 __ldcs(const float4* from) { return *from; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

#include "mma.h"

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
enum { cudaDevAttrMultiProcessorCount, cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = void*;
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration"; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, int, int) {
  return *value = shim::kMultiprocessors, cudaSuccess;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, std::size_t) {
  return *blocks = 2, cudaSuccess;
}
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel kernel, int, int bytes) {
  if (bytes > (shim::is_turing ? 64 : 99) * 1024) return cudaErrorInvalidConfiguration;
  return shim::shared_asked_for[reinterpret_cast<void*>(kernel)] = bytes, cudaSuccess;
}
struct cudaFuncAttributes {
  int ptxVersion;
};
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel) {
  return attributes->ptxVersion = shim::is_turing ? 75 : 86, cudaSuccess;
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               Arguments... arguments) {
  gridDim = config->gridDim;
  blockDim = config->blockDim;
  const unsigned blocks = gridDim.x * gridDim.y;
  if (blocks == 0 || gridDim.y > 65535 || blockDim.x == 0 || blockDim.x > 1024 || blockDim.x % 32) {
    return cudaErrorInvalidConfiguration;
  }
  const int allowed =
      std::max(shim::kSharedWithoutAsking, shim::shared_asked_for[reinterpret_cast<void*>(kernel)]);
  if (int(config->dynamicSmemBytes) > allowed || config->stream != &shim::the_stream) {
    return cudaErrorInvalidConfiguration;
  }
  shim::Block block(blockDim.x, config->dynamicSmemBytes);
  shim::block = &block;
  shim::Team::run(blockDim.x, [&] {
    shim::self().meetings = 0;
    threadIdx = dim3(shim::current->index, 0, 0);
    for (unsigned turn = 0; turn < blocks; ++turn) {
      const unsigned index = shim::reverse_blocks ? blocks - 1 - turn : turn;
      blockIdx = dim3(index % gridDim.x, index / gridDim.x, 0);
      if (turn > 0) __syncthreads();
      if (threadIdx.x == 0) block.shared.assign(block.shared.size(), char(0xff));  // NaN
      __syncthreads();
      kernel(arguments...);
    }
  });
  return cudaSuccess;
}
