// The backward pass of the decodings: a running sum U of the upstream planes, last to first, held
// in registers. It reads k N n elements once, at three operations each: bound by read bandwidth.
//
// At latent j, grad_z[:, j] = U w_j is summed along each warp by shuffles, and
// grad_weight[:, j] = U' z_j across the warps through shared memory. The bias is latent -1, which
// has no plane of its own and is 1 on every row.
#pragma once

#include "../algebra.h"
#include "decode_tile.cuh"
#include "loops.cuh"

namespace odin::cuda {
namespace {

constexpr int kBackwardChunk = 2;  // eight packs in flight for each thread

template <class Real>
struct BackwardShared {
  LatentChunk<Real, kBackwardChunk> chunk;
  Pack<Real> warp_shares[kBackwardChunk][kTileWarps][kWarp];
};

template <class Real>
struct BackwardShares {
  Real* grad_z;        // (grid x, N, k)
  Real* grad_decoder;  // (grid y, 1 + k, n): the bias, then the transposed weight
};

template <class Data, bool kRelu>
__device__ Pack<RealOf<Data>> load_upstream(const DecodeBackward& args, const Place<Data>& place,
                                            Index latent, int r, bool aligned) {
  const int count = latent >= 0 ? place.columns_in(r) : 0;
  const Index row = place.row + r;
  auto pack =
      load_pack(static_cast<const Data*>(args.grad_decodings),
                latent * args.plane_stride + row * args.row_stride + place.column, count, aligned);
  if constexpr (kRelu) {
    const auto activations =
        load_pack(static_cast<const Data*>(args.activations),
                  (latent * args.rows + row) * args.channels + place.column, count, aligned);
#pragma unroll
    for (int c = 0; c < kPack<Data>; ++c) pack[c] = activations[c] <= 0 ? 0 : pack[c];
  }
  return pack;
}

// The one entry of a chunk's weight gradient that this thread adds up over the warps. Its total so
// far is loaded early, beside the upstream planes, so that nothing waits for it later.
template <class Real>
class OwnedEntry {
 public:
  __device__ OwnedEntry(const DecodeBackward& args, Index first_latent, Real* block_share,
                        bool is_first) {
    const Index latent = first_latent + j(), column = Index(blockIdx.x) * kTileColumns<Real> + c();
    if (j() >= kBackwardChunk || latent < -1 || column >= args.channels) return;
    total_ = block_share + (latent + 1) * args.channels + column;
    if (!is_first) before_ = *total_;
  }

  __device__ void add(const BackwardShared<Real>& shared) const {
    if (!total_) return;
    Real sum = 0;
#pragma unroll
    for (int w = 0; w < kTileWarps; ++w) {
      sum += shared.warp_shares[j()][w][c() / kPack<Real>][c() % kPack<Real>];
    }
    *total_ = before_ + sum;
  }

 private:
  __device__ static int j() { return threadIdx.x / kTileColumns<Real>; }
  __device__ static int c() { return threadIdx.x % kTileColumns<Real>; }

  Real* total_ = nullptr;
  Real before_ = 0;
};

template <class Data, bool kRelu, bool kAligned>
__global__ void __launch_bounds__(kTileThreads, 2)
    decode_backward_kernel(const __grid_constant__ DecodeBackward args,
                           BackwardShares<RealOf<Data>> shares) {
  using Real = RealOf<Data>;
  static_assert(kBackwardChunk * kTileColumns<Real> <= kTileThreads);
  auto& shared = shared_memory<BackwardShared<Real>>();
  const Index k = args.latents, start = Index(blockIdx.y) * kTileRows;
  Real* grad_z = shares.grad_z + blockIdx.x * args.rows * k;
  Real* grad_decoder = shares.grad_decoder + blockIdx.y * (k + 1) * args.channels;
  // An empty batch still gets one tile, which zeroes the gradients.
  for (Index first_row = start; first_row < greater(args.rows, 1);
       first_row += Index(gridDim.y) * kTileRows) {
    const Place<Data> place(args, first_row);
    Pack<Real> running[kThreadRows] = {};
    for (Index last_latent = k - 1; last_latent >= -1; last_latent -= kBackwardChunk) {
      const Index first_latent = last_latent - kBackwardChunk + 1;
      Pack<Real> upstream[kBackwardChunk][kThreadRows];
#pragma unroll
      for (int j = 0; j < kBackwardChunk; ++j) {
#pragma unroll
        for (int r = 0; r < kThreadRows; ++r) {
          upstream[j][r] = load_upstream<Data, kRelu>(args, place, first_latent + j, r, kAligned);
        }
      }
      const OwnedEntry<Real> entry(args, first_latent, grad_decoder, first_row == start);
      shared.chunk.stage(args, first_row, first_latent);
      __syncthreads();

      Real dots[kThreadRows * kBackwardChunk];
#pragma unroll
      for (int j = kBackwardChunk - 1; j >= 0; --j) {
        const Pack<Real> weights = shared.chunk.weights[j][lane()];
        Pack<Real> share = {};
#pragma unroll
        for (int r = 0; r < kThreadRows; ++r) {
          const Real z = first_latent + j < 0 ? 1 : shared.chunk.z[warp() * kThreadRows + r][j];
          add_scaled(running[r], Real(1), upstream[j][r]);
          dots[r * kBackwardChunk + j] = dot(running[r], weights);
          add_scaled(share, z, running[r]);
        }
        shared.warp_shares[j][warp()][lane()] = share;
      }
      warp_sums(dots, [&](int i, Real sum) {
        const int r = i / kBackwardChunk;
        const Index latent = first_latent + i % kBackwardChunk;
        if (r < place.rows && latent >= 0) grad_z[(place.row + r) * k + latent] = sum;
      });
      __syncthreads();
      entry.add(shared);
    }
  }
}

template <class Data>
Index decode_backward_as(const DecodeBackward& args, const Context& context) {
  using Real = RealOf<Data>;
  const Index n = args.channels, k = args.latents, latents = args.rows * k;
  const bool aligned =
      packs_align<Data>(args.activations) &&
      packs_align<Data>(args.grad_decodings, n, args.plane_stride, args.row_stride);
  // Alignment is a template argument here, so that no branch stands between the loads.
  const auto kernel = args.activations ? (aligned ? decode_backward_kernel<Data, true, true>
                                                  : decode_backward_kernel<Data, true, false>)
                                       : (aligned ? decode_backward_kernel<Data, false, true>
                                                  : decode_backward_kernel<Data, false, false>);
  const Launcher launcher(context);
  constexpr Index kSharedBytes = sizeof(BackwardShared<Real>);
  const dim3 grid =
      tile_grid<Data>(args, launcher.resident_blocks(kernel, kTileThreads, kSharedBytes));
  Arena arena(context.workspace);
  const BackwardShares<Real> shares{arena.take<Real>(grid.x * latents),
                                    arena.take<Real>(grid.y * (k + 1) * n)};
  if (arena.only_measuring()) return arena.bytes();

  launcher.launch("decode backward", kernel, grid, kTileThreads, kSharedBytes, args, shares);
  sum_shares(launcher, "summing the weight gradient", shares.grad_decoder, grid.y, (k + 1) * n,
             [=] __device__(Index entry, double sum) {
               const Index latent = entry / n - 1, channel = entry % n;
               if (latent >= 0) {
                 static_cast<Real*>(args.grad_weight)[channel * k + latent] = Real(sum);
               } else if (args.grad_bias) {
                 static_cast<Real*>(args.grad_bias)[channel] = Real(sum);
               }
             });
  const Index across = grid.x;
  for_each(launcher, "summing the latent gradient", latents, [=] __device__(Index entry) {
    double total = 0;
    for (Index block = 0; block < across; ++block) total += shares.grad_z[block * latents + entry];
    Real through_gram = 0;
    if (args.grad_gram || args.grad_orth_loss) {
      const Index i = entry % k;
      const Real* z = static_cast<const Real*>(args.z) + (entry - i);
      for (Index l = 0; l < k; ++l) through_gram += z[l] * gram_pullback<Real>(args, l, i);
    }
    static_cast<Real*>(args.grad_z)[entry] = Real(total + through_gram);
  });
  return arena.bytes();
}

}  // namespace
}  // namespace odin::cuda
