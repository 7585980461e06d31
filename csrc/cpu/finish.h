// From a sweep's moments to the errors and the gradients: O(n k^2) operations, in double.
#pragma once

#include "../algebra.h"
#include "sums.h"

namespace odin {
namespace {

template <class Real>
Index errors_as(const Errors& args, const Context& context) {
  struct Part {
    GramSum ww;
    double* cross;
  };
  const Index n = args.channels, k = args.latents;
  const Partition channels(n, k * k, context);
  Arena arena(context.workspace);
  double* drops = arena.take<double>(k);
  Part* parts = take_each<Part>(arena, channels.parts(),
                                [&](Index) { return Part{{arena, k}, arena.take<double>(k)}; });
  if (arena.only_measuring()) return arena.bytes();

  const Real* weight = static_cast<const Real*>(args.weight);
  channels.run([&](Index part, Index begin, Index end) {
    auto& [ww, cross] = parts[part];
    ww.clear();
    ww.add(weight + begin * k, k, end - begin);
    for (Index i = 0; i < k; ++i) cross[i] = 0;
    for (Index c = begin; c < end; ++c) {
      for (Index i = 0; i < k; ++i) cross[i] += args.zr[i * n + c] * weight[c * k + i];
    }
  });
  for (Index part = 1; part < channels.parts(); ++part) {
    parts[0].ww.merge(parts[part].ww);
    for (Index i = 0; i < k; ++i) parts[0].cross[i] += parts[part].cross[i];
  }
  parts[0].ww.write(args.ww);

  double orth_loss = 0;
  for (Index i = 0; i < k; ++i) {
    drops[i] = error_drop(args, i, parts[0].cross[i]);
    orth_loss += squares_above_diagonal(args.zz + i * (k + 1), i, k);
  }
  write_errors<Real>(args, drops, orth_loss);
  return arena.bytes();
}

// Writes grad_weight and grad_bias a panel of channels at a time, as one product of the
// coefficients with the rows of W' stacked on those of Z1'R.
template <class Real>
class WeightGradient {
 public:
  WeightGradient(Arena& arena, const Gradient& args, const Context& context)
      : args_(args),
        outputs_(args.latents + (args.grad_bias ? 1 : 0)),
        depth_(args.latents + outputs_),
        channels_(args.channels, outputs_ * depth_, context),
        coefficients_(take_matrix<double>(arena, outputs_, depth_)),
        s_(take_matrix<double>(arena, args.latents, args.latents)),
        stacked_(take_matrix<double>(arena, channels_.parts() * depth_, kPanel)),
        result_(take_matrix<double>(arena, channels_.parts() * outputs_, kPanel)) {}

  void run(const GradientAlgebra<Real>& algebra) const {
    write_coefficients(algebra);
    channels_.run([&](Index part, Index begin, Index end) {
      for (Index first = begin; first < end; first += kPanel) {
        write_panel(stacked_.at(part * depth_, 0), result_.at(part * outputs_, 0), first,
                    lesser(kPanel, end - first));
      }
    });
  }

 private:
  static constexpr Index kPanel = 64;

  void write_coefficients(const GradientAlgebra<Real>& algebra) const {
    const Index k = args_.latents;
    coefficients_.clear(outputs_);
    for (Index i = 0; i < outputs_; ++i) {
      for (Index l = 0; l < k; ++l) coefficients_[i][l] = algebra.of_weight_alone(l, i);
      for (Index l = 0; l < outputs_; ++l) coefficients_[i][k + l] = algebra.of_residual(l, i);
    }
    if (!args_.tied) return;
    // The zeros that pad S leave the coefficients past the first k as they are.
    for (Index l = 0; l < k; ++l) pack_row(s_.at(l, 0), args_.zz + l * (k + 1), k);
    add_product(coefficients_, as_is(coefficients_.at(0, k)), s_, outputs_, k, k);
  }

  void write_panel(Matrix<double> stacked, Matrix<double> result, Index first, Index width) const {
    const Index k = args_.latents;
    pack_transposed(stacked, static_cast<const Real*>(args_.weight) + first * k, width, k);
    for (Index l = 0; l < outputs_; ++l) {
      pack_row(stacked.at(k + l, 0), args_.zr + l * args_.channels + first, width);
    }
    result.clear(outputs_);
    add_product(result, as_is(coefficients_), stacked, outputs_, width, depth_);
    for (Index c = 0; c < width; ++c) {
      Real* row = static_cast<Real*>(args_.grad_weight) + (first + c) * k;
      for (Index i = 0; i < k; ++i) row[i] = Real(result[i][c]);
      if (args_.grad_bias) static_cast<Real*>(args_.grad_bias)[first + c] = Real(result[k][c]);
    }
  }

  const Gradient& args_;
  Index outputs_, depth_;
  Partition channels_;
  Matrix<double> coefficients_, s_, stacked_, result_;
};

template <class Real>
class LatentGradient {
 public:
  LatentGradient(Arena& arena, const Gradient& args, const Context& context)
      : args_(args),
        rows_(args.rows, args.latents * args.latents, context),
        coefficients_(take_matrix<Real>(arena, args.latents, args.latents)),
        tiles_(take_matrix<Real>(arena, rows_.parts() * kTileRows, args.latents)) {}

  void run(const GradientAlgebra<Real>& algebra) const {
    const Index k = args_.latents;
    coefficients_.clear(k);
    for (Index l = 0; l < k; ++l) {
      for (Index i = 0; i < k; ++i) coefficients_[l][i] = Real(algebra.of_latent(l, i));
    }
    rows_.run([&](Index part, Index begin, Index end) {
      const Matrix<Real> tile = tiles_.at(part * kTileRows, 0);
      for (Index first = begin; first < end; first += kTileRows) {
        const Index count = lesser(kTileRows, end - first);
        const Real* z = static_cast<const Real*>(args_.z) + first * k;
        const Real* rw = static_cast<const Real*>(args_.rw) + first * k;
        Real* grad_z = static_cast<Real*>(args_.grad_z) + first * k;
        tile.clear(count);
        add_product(tile, {z, k, 1}, coefficients_, count, k, k);
        for (Index r = 0; r < count; ++r) {
          for (Index i = 0; i < k; ++i) {
            grad_z[r * k + i] = tile[r][i] - Real(2 * algebra.c[i]) * rw[r * k + i];
          }
        }
      }
    });
  }

 private:
  static constexpr Index kTileRows = 48;
  const Gradient& args_;
  Partition rows_;
  Matrix<Real> coefficients_, tiles_;
};

template <class Real>
Index gradient_as(const Gradient& args, const Context& context) {
  Arena arena(context.workspace);
  const GradientAlgebra<Real> algebra{args, arena.take<double>(args.latents + 1)};
  const WeightGradient<Real> of_weight(arena, args, context);
  const LatentGradient<Real> of_latents(arena, args, context);
  if (arena.only_measuring()) return arena.bytes();

  algebra.sum_upstream_weights();
  of_weight.run(algebra);
  if (args.grad_z) of_latents.run(algebra);
  return arena.bytes();
}

Index errors(const Errors& args, const Context& context) {
  return (args.dtype == DType::kFloat64 ? errors_as<double> : errors_as<float>)(args, context);
}

Index gradient(const Gradient& args, const Context& context) {
  return (args.dtype == DType::kFloat64 ? gradient_as<double> : gradient_as<float>)(args, context);
}

}  // namespace
}  // namespace odin
