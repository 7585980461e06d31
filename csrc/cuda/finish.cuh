// From a sweep's moments to the errors and the gradients: O(n k^2) operations, in double.
#pragma once

#include "../algebra.h"
#include "loops.cuh"

namespace odin::cuda {
namespace {

template <class Real>
Index errors_as(const Errors& args, const Context& context) {
  const Index n = args.channels, k = args.latents;
  Arena arena(context.workspace);
  double* cross = arena.take<double>(k);
  double* drops = arena.take<double>(k);
  double* orth_rows = arena.take<double>(k);
  if (arena.only_measuring()) return arena.bytes();

  const Launcher launcher(context);
  const Real* weight = static_cast<const Real*>(args.weight);
  // Rows 0 to k - 1 are W'W, and row k is z_i' R w_i.
  sum_terms(
      launcher, "W'W", (k + 1) * k, n,
      [=] __device__(Index entry, Index c) {
        const Index l = entry / k, i = entry % k;
        return weight[c * k + i] * (l < k ? weight[c * k + l] : args.zr[i * n + c]);
      },
      [=] __device__(Index entry, double sum) {
        *(entry < k * k ? args.ww + entry : cross + entry % k) = sum;
      });
  for_each(launcher, "each latent's effect", k, [=] __device__(Index i) {
    drops[i] = error_drop(args, i, cross[i]);
    orth_rows[i] = squares_above_diagonal(args.zz + i * (k + 1), i, k);
  });
  for_each(launcher, "prefix errors", 1, [=] __device__(Index) {
    double orth_loss = 0;
    for (Index i = 0; i < k; ++i) orth_loss += orth_rows[i];
    write_errors<Real>(args, drops, orth_loss);
  });
  return arena.bytes();
}

template <class Real>
Index gradient_as(const Gradient& args, const Context& context) {
  const Index n = args.channels, k = args.latents, outputs = k + (args.grad_bias ? 1 : 0);
  Arena arena(context.workspace);
  double* c = arena.take<double>(k + 1);
  double* of_residual = arena.take<double>(outputs * outputs);
  double* of_weight = arena.take<double>(k * outputs);
  Real* of_latent = arena.take<Real>(k * k);
  if (arena.only_measuring()) return arena.bytes();

  const Launcher launcher(context);
  for_each(launcher, "upstream weights", 1,
           [=] __device__(Index) { GradientAlgebra<Real>{args, c}.sum_upstream_weights(); });
  for_each(launcher, "gradient coefficients", outputs * outputs, [=] __device__(Index entry) {
    const GradientAlgebra<Real> algebra{args, c};
    const Index l = entry / outputs, i = entry % outputs;
    of_residual[entry] = algebra.of_residual(l, i);
    if (l < k) of_weight[entry] = algebra.of_weight(l, i);
    if (l < k && i < k) of_latent[l * k + i] = Real(algebra.of_latent(l, i));
  });
  for_each(launcher, "weight gradient", n * outputs, [=] __device__(Index entry) {
    const Index channel = entry / outputs, i = entry % outputs;
    const Real* w = static_cast<const Real*>(args.weight) + channel * k;
    double sum = 0;
    for (Index l = 0; l < k; ++l) sum += of_weight[l * outputs + i] * w[l];
    for (Index l = 0; l < outputs; ++l)
      sum += of_residual[l * outputs + i] * args.zr[l * n + channel];
    (i < k ? static_cast<Real*>(args.grad_weight)[channel * k + i]
           : static_cast<Real*>(args.grad_bias)[channel]) = Real(sum);
  });
  if (!args.grad_z) return arena.bytes();
  for_each(launcher, "latent gradient", args.rows * k, [=] __device__(Index entry) {
    const Index i = entry % k;
    const Real* z = static_cast<const Real*>(args.z) + (entry - i);
    Real sum = Real(-2 * c[i]) * static_cast<const Real*>(args.rw)[entry];
    for (Index l = 0; l < k; ++l) sum += z[l] * of_latent[l * k + i];
    static_cast<Real*>(args.grad_z)[entry] = sum;
  });
  return arena.bytes();
}

}  // namespace
}  // namespace odin::cuda
