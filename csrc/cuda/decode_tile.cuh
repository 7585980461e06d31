// The tiling that the decodings and their backward pass share.
//
// A block takes 32 packs of channels (grid x) and strides over tiles of 32 rows (grid y). A warp
// has four of the rows and a lane one pack, so each warp access is one contiguous run of up to 512
// bytes, and a thread's running sums are 4 packs of registers whatever k is.
#pragma once

#include "launch.cuh"
#include "primitives.cuh"

namespace odin::cuda {
namespace {

constexpr int kTileWarps = 8;
constexpr int kTileThreads = kTileWarps * kWarp;
constexpr int kThreadRows = 4;
constexpr int kTileRows = kTileWarps * kThreadRows;
template <class Data>
constexpr int kTileColumns = kWarp * kPack<Data>;

// No more blocks than the card holds at once, so that each keeps one share of the sums over rows.
template <class Data>
dim3 tile_grid(const Problem& problem, Index resident_blocks) {
  const Index across = ceil_div(problem.channels, kTileColumns<Data>);
  return dim3(across, clamp(resident_blocks / across, 1, ceil_div(problem.rows, kTileRows)));
}

// This thread's place in the tile that starts at `first_row`.
template <class Data>
struct Place {
  __device__ Place(const Problem& problem, Index first_row)
      : row(first_row + warp() * kThreadRows),
        column(Index(blockIdx.x) * kTileColumns<Data> + lane() * kPack<Data>),
        rows(int(clamp(problem.rows - row, 0, kThreadRows))),
        columns(int(clamp(problem.channels - column, 0, kPack<Data>))) {}

  __device__ int columns_in(int r) const { return r < rows ? columns : 0; }

  Index row, column;
  int rows, columns;
};

// kCount latents of a tile, and their weights transposed, in shared memory. Entries outside the
// problem are zero. The caller puts a barrier on either side of `stage`.
template <class Real, int kCount>
struct LatentChunk {
  Pack<Real> weights[kCount][kWarp + 1];  // the spare pack spreads the staging over the banks
  Real z[kTileRows][kCount];

  template <class Args>
  __device__ void stage(const Args& args, Index first_row, Index first_latent) {
    const Index k = args.latents, latent = first_latent + threadIdx.x % kCount;
    const auto entry = [&](const void* matrix, Index row, Index rows) {
      const bool inside = row < rows && latent >= 0 && latent < k;
      return inside ? static_cast<const Real*>(matrix)[row * k + latent] : 0;
    };
    const int j = threadIdx.x % kCount;
    const Index first_column = Index(blockIdx.x) * kTileColumns<Real>;
    for (int c = threadIdx.x / kCount; c < kTileColumns<Real>; c += kTileThreads / kCount) {
      weights[j][c / kPack<Real>][c % kPack<Real>] =
          entry(args.weight, first_column + c, args.channels);
    }
    for (int r = threadIdx.x / kCount; r < kTileRows; r += kTileThreads / kCount) {
      z[r][j] = entry(args.z, first_row + r, args.rows);
    }
  }
};

}  // namespace
}  // namespace odin::cuda
