// W and Z in the form that the tensor-core kernels take.
//
// A grid serves latents of like size. So each column of W is divided by a power of two near its
// length, its `size`, and that column of Z is multiplied by it.
#pragma once

#include "../loops.cuh"
#include "mma.cuh"

namespace odin::cuda {
namespace {

constexpr int kTensorWarps = 4, kTensorThreads = kTensorWarps * kWarp;
constexpr int kLatentRows = 32;  // Z has whole tiles of this many rows
constexpr int kMostTensorLatents = 64;

// K is k rounded up to 8, 16, 32 or 64. All padding is zero.
struct Operands {
  int padded_latents;     // K
  Index padded_channels;  // a multiple of kTensorThreads
  Index padded_rows;
  bool aligned;    // whether X can be read a pack at a time
  double* ww;      // W'W (k, k)
  float* sizes;    // (k)
  float* weights;  // (K + 2, padded_channels): W', the offset, and each channel's shifter
  float* latents;  // (padded_rows, K + 4): Z, and each row's shifter

  ODIN_ANYWHERE int latent_stride() const { return padded_latents + 4; }
  __device__ float& weight(int row, Index channel) const {
    return weights[row * padded_channels + channel];
  }

  // Of a projection whose shares are laid out like `latents`, one after another.
  __device__ float sum_of_shares(const float* shares, int count, Index row, int latent) const {
    float sum = 0;
    for (int share = 0; share < count; ++share) {
      sum += shares[(share * padded_rows + row) * latent_stride() + latent];
    }
    return sum;
  }
};

inline void prepare_weights(const Launcher& launcher, const Sweep& args, const Operands& to) {
  const Index n = args.channels, k = args.latents;
  const float* weight = static_cast<const float*>(args.weight);
  sum_terms(
      launcher, "W'W", k * k, n,
      [=] __device__(Index entry, Index c) {
        return double(weight[c * k + entry / k]) * weight[c * k + entry % k];
      },
      [=] __device__(Index entry, double sum) {
        to.ww[entry] = sum;
        if (entry / k != entry % k) return;
        const float length = float(fmin(fmax(sqrt(2 * sum), 0x1p-24), 0x1p24));
        to.sizes[entry / k] = __uint_as_float(__float_as_uint(length) & 0x7f800000u);
      });
  for_each(launcher, "packing W", to.padded_channels, [=] __device__(Index c) {
    Grid grid;
    for (int l = 0; l < to.padded_latents; ++l) {
      grid.include(to.weight(l, c) = c < n && l < k ? weight[c * k + l] / to.sizes[l] : 0);
    }
    const float* offset = static_cast<const float*>(args.offset);
    to.weight(to.padded_latents, c) = offset && c < n ? offset[c] : 0;
    to.weight(to.padded_latents + 1, c) = grid.shifter();
  });
}

// Z1'Z1 is summed in 2 x 2 squares on and above the diagonal, numbered down each column in turn.
ODIN_ANYWHERE constexpr int squares_before(int column) { return column * (column + 1) / 2; }
ODIN_ANYWHERE constexpr int count_squares(Index k) { return squares_before(int(k) / 2 + 1); }

struct alignas(16) DoublePair {
  double values[2];
};
using LatentTile = DoublePair[kLatentRows][kMostTensorLatents / 2 + 1];

// Takes Z as given, or as the shares that `project` left in its place, and adds up Z1'Z1.
__global__ void __launch_bounds__(kLoopThreads)
    latents_kernel(const __grid_constant__ Sweep args, Operands to, int shares, double* zz_shares) {
  constexpr int kEach = ceil_div(count_squares(kMostTensorLatents), kLoopThreads);
  auto& tile = shared_memory<LatentTile>();
  const auto z = [&](int r, int l) -> double& { return tile[r][l / 2].values[l % 2]; };
  const int k = int(args.latents), side = k / 2 * 2 + 2, squares = count_squares(k);
  int columns[kEach] = {};
  double sums[kEach][4] = {};
#pragma unroll
  for (int e = 0; e < kEach; ++e) {
    while (squares_before(columns[e] + 1) <= e * kLoopThreads + int(threadIdx.x)) ++columns[e];
  }

  const Index step = Index(gridDim.x) * kLatentRows;
  for (Index first = Index(blockIdx.x) * kLatentRows; first < args.rows; first += step) {
    for (int i = threadIdx.x; i < kLatentRows * side; i += kLoopThreads) {
      const int r = i / side, l = i % side;
      const Index row = first + r;
      z(r, l) = row >= args.rows ? 0.f
                : l >= k         ? float(l == k)
                : args.tied      ? to.sum_of_shares(to.latents, shares, row, l) * to.sizes[l]
                                 : static_cast<const float*>(args.z)[row * k + l];
    }
    __syncthreads();
    float* out = to.latents + first * to.latent_stride();
    for (int i = threadIdx.x; i < kLatentRows * to.padded_latents; i += kLoopThreads) {
      const int r = i / to.padded_latents, l = i % to.padded_latents;
      out[r * to.latent_stride() + l] = l < k ? float(z(r, l)) * to.sizes[l] : 0;
    }
    if (warp() == kLoopThreads / kWarp - 1) {  // which has the fewest squares
      Grid grid;
      for (int l = 0; l < k; ++l) grid.include(z(lane(), l) * to.sizes[l]);
      out[lane() * to.latent_stride() + to.padded_latents] = grid.shifter();
    }
#pragma unroll
    for (int e = 0; e < kEach; ++e) {
      const int square = e * kLoopThreads + threadIdx.x;
      if (square >= squares) continue;
#pragma unroll 4
      for (int r = 0; r < kLatentRows; ++r) {
        const DoublePair a = tile[r][square - squares_before(columns[e])], b = tile[r][columns[e]];
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[e][i] += a.values[i / 2] * b.values[i % 2];
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < 4 * kEach; ++i) {
    const int square = i / 4 * kLoopThreads + threadIdx.x;
    if (square < squares)
      zz_shares[(Index(blockIdx.x) * squares + square) * 4 + i % 4] = sums[i / 4][i % 4];
  }
}

inline void prepare_latents(const Launcher& launcher, const Sweep& args, const Operands& to,
                            int shares, Index blocks, double* zz_shares) {
  launcher.launch("packing Z", latents_kernel, dim3(blocks), kLoopThreads, sizeof(LatentTile), args,
                  to, shares, zz_shares);
  const int side = int(args.latents) + 1, squares = count_squares(args.latents);
  sum_terms(
      launcher, "summing Z'Z", side * side, blocks,
      [=] __device__(Index entry, Index block) {
        const int i = int(lesser(entry / side, entry % side));
        const int l = int(greater(entry / side, entry % side));
        return zz_shares[(block * squares + squares_before(l / 2) + i / 2) * 4 + i % 2 * 2 + l % 2];
      },
      [=] __device__(Index entry, double sum) { args.zz[entry] = sum; });
}

}  // namespace
}  // namespace odin::cuda
