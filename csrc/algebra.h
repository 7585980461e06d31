// The k x k algebra of docs/theory.md, one entry at a time and in double, for every backend.
// Indices run from 0, S = Z'Z, G = W'W, and index k stands for the column of ones in Z1.
#pragma once

#include "support.h"

namespace odin {
namespace {

// What latent i takes off the error: errors[i - 1] - errors[i]. `cross` is z_i' R w_i.
ODIN_ANYWHERE double error_drop(const Errors& args, Index i, double cross) {
  const Index k = args.latents;
  const double* s = args.zz + i * (k + 1);
  const double* g = args.ww + i * k;
  double later = 0;
  for (Index l = i + 1; l < k; ++l) later += s[l] * g[l];
  return 2 * (cross + later) + s[i] * g[i];
}

// One row's share of the orthogonality loss.
ODIN_ANYWHERE double squares_above_diagonal(const double* row, Index i, Index k) {
  double sum = 0;
  for (Index l = i + 1; l < k; ++l) sum += row[l] * row[l];
  return sum;
}

// Walks from the full residual back to the first prefix, so small errors never come from the
// difference of large ones.
template <class Real>
ODIN_ANYWHERE void write_errors(const Errors& args, const double* drops, double orth_loss) {
  double error = *args.rr, total = 0;
  for (Index j = args.latents - 1; j >= 0; --j) {
    const double rounded_up = error < 0 ? 0 : error;  // lets NaN through
    static_cast<Real*>(args.errors)[j] = Real(rounded_up);
    total += rounded_up;
    error += drops[j];
  }
  if (args.loss) *static_cast<Real*>(args.loss) = Real(total + args.orth_weight * orth_loss);
}

// Entry (l, i) of the matrix K for which Z K is the gradient through the Gram outputs.
template <class Real>
ODIN_ANYWHERE Real gram_pullback(const DecodeBackward& args, Index l, Index i) {
  const Index k = args.latents;
  const Real* grad_gram = static_cast<const Real*>(args.grad_gram);
  const Real* grad_orth_loss = static_cast<const Real*>(args.grad_orth_loss);
  Real entry = grad_gram ? grad_gram[l * k + i] + grad_gram[i * k + l] : 0;
  if (grad_orth_loss && l != i) {
    entry += 2 * *grad_orth_loss * static_cast<const Real*>(args.gram)[l * k + i];
  }
  return entry;
}

// The coefficients of
//   column i of [grad_weight, grad_bias] = sum_l of_residual(l, i) zr[l] + of_weight(l, i) w_l
//   column i of grad_z                   = -2 c_i rw[:, i] + sum_l of_latent(l, i) z_l
// where c_i is the total upstream weight on the errors that latent i takes part in.
template <class Real>
struct GradientAlgebra {
  const Gradient& args;
  double* c;  // k + 1 values

  ODIN_ANYWHERE double grad_loss() const {
    return args.grad_loss ? *static_cast<const Real*>(args.grad_loss) : 0;
  }

  ODIN_ANYWHERE void sum_upstream_weights() const {
    const Real* grad_errors = static_cast<const Real*>(args.grad_errors);
    double sum = 0;
    for (Index i = args.latents - 1; i >= 0; --i) {
      c[i] = sum += grad_loss() + (grad_errors ? grad_errors[i] : 0);
    }
    c[args.latents] = sum;  // the bias takes part in every error
  }

  ODIN_ANYWHERE double s(Index l, Index i) const { return args.zz[l * (args.latents + 1) + i]; }
  ODIN_ANYWHERE double g(Index l, Index i) const { return args.ww[l * args.latents + i]; }

  // The weight on errors that hold both l and i. It is not min(c_l, c_i): weights may be negative.
  ODIN_ANYWHERE double both(Index l, Index i) const { return c[greater(l, i)]; }

  // The weight on errors that hold i but not yet l.
  ODIN_ANYWHERE double only(Index i, Index l) const {
    return l > i || i == args.latents ? c[i] - c[l] : 0;
  }

  ODIN_ANYWHERE double of_residual(Index l, Index i) const {
    if (!args.tied) return l == i ? -2 * c[i] : 0;
    const double shared = 2 * both(l, i) * g(l, i);
    return l == i ? shared - 4 * c[i] : shared + 2 * grad_loss() * args.orth_weight * s(l, i);
  }

  // Tied latents bring in X'Z = R'Z + W S, and so add S times of_residual to this.
  ODIN_ANYWHERE double of_weight_alone(Index l, Index i) const {
    return 2 * (args.tied ? both(l, i) : -only(i, l)) * s(l, i);
  }

  ODIN_ANYWHERE double of_weight(Index l, Index i) const {
    double sum = of_weight_alone(l, i);
    for (Index p = 0; args.tied && p < args.latents; ++p) sum += s(l, p) * of_residual(p, i);
    return sum;
  }

  ODIN_ANYWHERE double of_latent(Index l, Index i) const { return -2 * only(i, l) * g(l, i); }
};

}  // namespace
}  // namespace odin
