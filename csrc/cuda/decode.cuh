// All k decodings, and the Gram matrix, in one launch. It writes k N n elements at one
// multiply-add each and reads next to nothing, so the bound is the card's write bandwidth.
#pragma once

#include "../algebra.h"
#include "decode_tile.cuh"
#include "loops.cuh"

namespace odin::cuda {
namespace {

constexpr int kDecodeChunk = 16;

// The blocks across a tile share out the entries of its Gram matrix, so each has one owner.
template <class Real>
__device__ void add_tile_to_gram(const Decode& args, Index first_row, double* gram, bool is_first) {
  const Index k = args.latents;
  const int rows = int(clamp(args.rows - first_row, 0, kTileRows));
  const Real* z = static_cast<const Real*>(args.z) + first_row * k;
  const Index step = Index(gridDim.x) * kTileThreads;
  for (Index entry = Index(blockIdx.x) * kTileThreads + threadIdx.x; entry < k * k; entry += step) {
    const Index i = entry / k, l = entry % k;
    double sum = is_first ? 0 : gram[entry];
#pragma unroll 8
    for (int r = 0; r < rows; ++r) sum += double(z[r * k + i]) * double(z[r * k + l]);
    gram[entry] = sum;
  }
}

template <class Data>
__global__ void __launch_bounds__(kTileThreads, 4)
    decode_kernel(const __grid_constant__ Decode args, double* gram_shares, bool aligned) {
  using Real = RealOf<Data>;
  auto& chunk = shared_memory<LatentChunk<Real, kDecodeChunk>>();
  const Index n = args.channels, k = args.latents, start = Index(blockIdx.y) * kTileRows;
  // An empty batch still gets one tile, which zeroes the Gram matrix.
  for (Index first_row = start; first_row < greater(args.rows, 1);
       first_row += Index(gridDim.y) * kTileRows) {
    const Place<Data> place(args, first_row);
    Pack<Real> running[kThreadRows];
    running[0] = load_pack(static_cast<const Real*>(args.bias), place.column,
                           args.bias ? place.columns : 0, false);
#pragma unroll
    for (int r = 1; r < kThreadRows; ++r) running[r] = running[0];

    Index at = place.row * n + place.column;
    for (Index first_latent = 0; first_latent < k; first_latent += kDecodeChunk) {
      __syncthreads();
      chunk.stage(args, first_row, first_latent);
      __syncthreads();
      const int count = int(lesser(kDecodeChunk, k - first_latent));
      for (int j = 0; j < count; ++j, at += args.rows * n) {
        const Pack<Real> weights = chunk.weights[j][lane()];
#pragma unroll
        for (int r = 0; r < kThreadRows; ++r) {
          add_scaled(running[r], chunk.z[warp() * kThreadRows + r][j], weights);
          Pack<Real> out = running[r];
#pragma unroll
          for (int c = 0; c < kPack<Data>; ++c) out[c] = args.relu && out[c] < 0 ? 0 : out[c];
          store_pack(static_cast<Data*>(args.decodings), at + r * n, out, place.columns_in(r),
                     aligned);
        }
      }
    }
    add_tile_to_gram<Real>(args, first_row, gram_shares + blockIdx.y * k * k, first_row == start);
  }
}

template <class Data>
Index decode_as(const Decode& args, const Context& context) {
  using Real = RealOf<Data>;
  const Launcher launcher(context);
  const auto kernel = decode_kernel<Data>;
  constexpr Index kSharedBytes = sizeof(LatentChunk<Real, kDecodeChunk>);
  const dim3 grid =
      tile_grid<Data>(args, launcher.resident_blocks(kernel, kTileThreads, kSharedBytes));
  const Index k = args.latents;
  Arena arena(context.workspace);
  double* gram_shares = arena.take<double>(grid.y * k * k);
  double* gram = arena.take<double>(k * k);
  if (arena.only_measuring()) return arena.bytes();

  launcher.launch("decode", kernel, grid, kTileThreads, kSharedBytes, args, gram_shares,
                  packs_align<Data>(args.decodings, args.channels));
  sum_shares(launcher, "summing the Gram matrix", gram_shares, grid.y, k * k,
             [=] __device__(Index entry, double sum) {
               gram[entry] = sum;
               static_cast<Real*>(args.gram)[entry] = Real(sum);
             });
  sum_terms(
      launcher, "orthogonality loss", 1, k,
      [=] __device__(Index, Index i) { return squares_above_diagonal(gram + i * k, i, k); },
      [=] __device__(Index, double sum) { *static_cast<Real*>(args.orth_loss) = Real(sum); });
  return arena.bytes();
}

}  // namespace
}  // namespace odin::cuda
