// The sweep on tensor cores, for any width and up to 64 latents. It reads X once for each of
// Z = X W, Z'R and R W that is wanted.
//
// An error that is alike in every row adds up over the rows, and would bury a small residual. There
// are two such, and both are taken out in double afterwards, at O(n k^2) operations. Under the
// shim, `small_residual 4096 256 16 0.5 4` then finds |R|^2, Z'R and R W each within 1.1e-5, where
// the residual is 1e-4 of the signal.
#pragma once

#include "absorb.cuh"
#include "project.cuh"

namespace odin::cuda {
namespace {

// The first: what the cores did not read of W is still in R, multiplied by Z.
inline void sum_absorbed(const Launcher& launcher, const Sweep& args, const Operands& operands,
                         const AbsorbShares& shares, Index blocks) {
  const Index n = args.channels;
  const int k = int(args.latents), padded = operands.padded_latents;
  sum_terms(
      launcher, "summing Z'R", (k + 1) * n, shares.count,
      [=] __device__(Index entry, Index share) {
        const Index row = entry / n < k ? entry / n : padded;
        return shares.zr[(share * (padded + 1) + row) * operands.padded_channels + entry % n];
      },
      [=] __device__(Index entry, double sum) {
        const Index i = entry / n, c = entry % n;
        if (i < k) sum /= operands.sizes[i];
        for (int l = 0; args.subtract && l < k; ++l) {
          GridSplit<1> weight;
          weight.set(0, operands.weight(l, c), operands.weight(padded + 1, c));
          sum -=
              args.zz[i * (k + 1) + l] * (__uint_as_float(weight.past_low[0]) * operands.sizes[l]);
        }
        args.zr[entry] = sum;
      });
  sum_shares(launcher, "summing |R|^2", shares.rr, blocks * kTensorWarps, 1,
             [=] __device__(Index, double sum) { *args.rr = sum; });
}

// The second: rounding towards zero shrinks X W, which leaves in R a part along W. It is known,
// since Z1'R W must equal Z1'Z (I - W'W). Taking it out needs the inverse of W'W. But it matters
// only beside a small residual, where W'W is the identity; elsewhere a damped step does no harm.
inline void restore_along_weights(const Launcher& launcher, const Sweep& args, const double* ww,
                                  double* steps) {
  const Index n = args.channels, k = args.latents;
  const float* weight = static_cast<const float*>(args.weight);
  sum_terms(
      launcher, "Z'R W", (k + 1) * k, n,
      [=] __device__(Index entry, Index c) {
        return args.zr[entry / k * n + c] * weight[c * k + entry % k];
      },
      [=] __device__(Index entry, double found) {
        const Index i = entry / k, l = entry % k;
        double wanted = 0, overlap = 0;
        for (Index m = 0; m < k; ++m) {
          wanted += args.zz[i * (k + 1) + m] * ((m == l) - ww[m * k + l]);
          overlap += fabs(ww[m * k + l]);
        }
        steps[entry] = (wanted - found) / fmax(overlap, 1.0);
      });
  for_each(launcher, "restoring Z'R", (k + 1) * n, [=] __device__(Index entry) {
    const Index i = entry / n, c = entry % n;
    double change = 0;
    for (Index l = 0; l < k; ++l) change += steps[i * k + l] * weight[c * k + l];
    args.zr[entry] += change;
  });
}

// From a projection's shares, or with none from Z itself.
inline void write_rw(const Launcher& launcher, const Sweep& args, const Operands& operands,
                     const float* shares, int count) {
  const Index k = args.latents;
  for_each(launcher, "R W", args.rows * k, [=] __device__(Index entry) {
    const Index row = entry / k;
    const int l = int(entry % k);
    static_cast<float*>(args.rw)[entry] =
        count ? operands.sum_of_shares(shares, count, row, l) * operands.sizes[l]
              : operands.latents[row * operands.latent_stride() + l] / operands.sizes[l];
  });
}

template <int K>
Index tensor_sweep_with(const Sweep& args, const Context& context) {
  const Launcher launcher(context);
  const Index n = args.channels, k = args.latents;
  const bool projects_rw = args.rw && (args.subtract || !args.tied);
  const Projection of_x = Projection::plan<K, false>(launcher, args);
  const Projection of_residual =
      projects_rw && args.subtract ? Projection::plan<K, true>(launcher, args) : of_x;
  const Absorption absorption = args.subtract ? Absorption::plan<K, true>(launcher, args)
                                              : Absorption::plan<K, false>(launcher, args);
  const Index padded_rows = round_up(args.rows, kLatentRows), width = round_up(n, kTensorThreads);
  const Index latent_blocks =
      lesser(padded_rows / kLatentRows,
             launcher.resident_blocks(latents_kernel, kLoopThreads, sizeof(LatentTile)));
  const int z_shares = args.tied ? of_x.shares : 1,
            rw_shares = projects_rw ? of_residual.shares : 0;

  Arena arena(context.workspace);
  const Operands operands{K,
                          width,
                          padded_rows,
                          args.dtype == DType::kFloat32 && args.channel_stride == 1 &&
                              packs_align<float>(args.x, n, args.row_stride),
                          arena.take<double>(k * k),
                          arena.take<float>(k),
                          arena.take<float>((K + 2) * width),
                          arena.take<float>(z_shares * padded_rows * (K + 4))};
  const AbsorbShares absorbed{absorption.shares,
                              arena.take<float>(absorption.shares * (K + 1) * width),
                              arena.take<double>(absorption.blocks * kTensorWarps)};
  double* zz_shares = arena.take<double>(latent_blocks * count_squares(k) * 4);
  double* steps = arena.take<double>((k + 1) * k);
  float* rw = arena.take<float>(rw_shares * padded_rows * (K + 4));
  if (arena.only_measuring()) return arena.bytes();

  prepare_weights(launcher, args, operands);
  if (args.tied) of_x.launch(launcher, args, operands, operands.latents);
  prepare_latents(launcher, args, operands, z_shares, latent_blocks, zz_shares);
  absorption.launch(launcher, args, operands, absorbed);
  sum_absorbed(launcher, args, operands, absorbed, absorption.blocks);
  if (args.tied && args.subtract) restore_along_weights(launcher, args, operands.ww, steps);
  if (projects_rw) of_residual.launch(launcher, args, operands, rw);
  if (args.rw) write_rw(launcher, args, operands, rw, rw_shares);
  return arena.bytes();
}

// With no rows the grids above would be empty, which CUDA refuses.
inline Index sweep_nothing(const Sweep& args, const Context& context) {
  const Index side = args.latents + 1, products = side * args.channels;
  if (context.workspace) {
    for_each(Launcher(context), "no rows", products + side * side + 1, [=] __device__(Index i) {
      *(i < products ? args.zr + i : i > products ? args.zz + (i - products - 1) : args.rr) = 0;
    });
  }
  return 1;
}

constexpr int tensor_latents(Index k) {
  return k <= 8 ? 8 : k <= 16 ? 16 : k <= 32 ? 32 : kMostTensorLatents;
}

inline Index tensor_sweep(const Sweep& args, const Context& context) {
  if (args.rows == 0) return sweep_nothing(args, context);
  const int latents = tensor_latents(args.latents);
  if (latents == 8) return tensor_sweep_with<8>(args, context);
  if (latents == 16) return tensor_sweep_with<16>(args, context);
  if (latents == 32) return tensor_sweep_with<32>(args, context);
  return tensor_sweep_with<kMostTensorLatents>(args, context);
}

}  // namespace
}  // namespace odin::cuda
