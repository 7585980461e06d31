// The penalty on the latents' similarities, and its gradient, in double.
//
// With C the latents' averaged products, about their mean if centred, and s = 1 / sqrt(diag C), the
// similarities are C s s'. Only the current batch carries a gradient, and for one of its B rows
// that is (z - centre) H / B, where H is the derivative by C plus its own transpose.
#pragma once

#include "dense.h"

namespace odin {
namespace {

template <class Real>
class PairPenalty {
 public:
  PairPenalty(Arena& arena, const Penalty& args, Index k, Index batch, Index tile_rows)
      : args_(args),
        k_(k),
        batch_(batch),
        sums_(take_tile<double>(arena, k + 1, k + 1)),
        slope_(take_tile<double>(arena, k, k)),
        centred_(take_tile<double>(arena, tile_rows, k)),
        pull_(take_tile<double>(arena, tile_rows, k)),
        zeros_(take_row<double>(arena, nullptr, k)),
        centre_(arena.take<double>(k)),
        inverse_size_(arena.take<double>(k)) {}

  // Takes in the batch, whose Z1' Z1 is gram(i, l) for i <= l, and returns the weighted penalty.
  template <class Gram>
  double measure(Gram gram) {
    is_finite_ = true;
    for (Index i = 0; i <= k_; ++i) {
      for (Index l = i; l <= k_; ++l) {
        const double batch = gram(i, l);
        is_finite_ &= __builtin_isfinite(batch);
        sums_[i][l] = sums_[l][i] = args_.momentum * args_.moments[i * (k_ + 1) + l] + batch;
      }
    }
    for (Index i = 0; i < k_; ++i) centre_[i] = args_.centred ? mean(k_, i) : 0;
    for (Index i = 0; i < k_; ++i) {
      const double floor = args_.relative_floor * mean(i, i) + args_.absolute_floor;
      const double variance = product(i, i) < 0 ? 0 : product(i, i);
      // Without normalising the similarity is Z'Z itself, which is B C.
      inverse_size_[i] = __builtin_sqrt(args_.normalised ? 1 / (variance + floor) : batch_);
    }
    double total = 0;
    const double scale = 2 * args_.weight / batch_;
    for (Index i = 0; i < k_; ++i) {
      double squares = 0;
      for (Index l = 0; l < k_; ++l) {
        const double similarity = l == i ? 0 : product(i, l) * inverse_size_[i] * inverse_size_[l];
        slope_[i][l] = scale * similarity * inverse_size_[i] * inverse_size_[l];
        squares += similarity * similarity;
      }
      if (args_.normalised && product(i, i) >= 0) {
        slope_[i][i] = -scale * squares * inverse_size_[i] * inverse_size_[i];
      }
      total += squares / 2;
    }
    return args_.weight * total;
  }

  void add_gradient(Matrix<Real> grad_z, Matrix<Real> z, Index rows) const {
    const Real* movable = static_cast<const Real*>(args_.movable);
    for (Index r = 0; r < rows; ++r) {
      for (Index i = 0; i < k_; ++i) centred_[r][i] = z[r][i] - centre_[i];
    }
    multiply(pull_, zeros_, as_is(centred_), slope_, rows, k_, k_);
    for (Index r = 0; r < rows; ++r) {
      for (Index i = 0; i < k_; ++i) grad_z[r][i] += movable[i] * Real(pull_[r][i]);
    }
  }

  // One overflow must not stay in the average for ever.
  void keep_average() const {
    for (Index i = 0; is_finite_ && i <= k_; ++i) {
      __builtin_memcpy(args_.moments + i * (k_ + 1), sums_[i], (k_ + 1) * sizeof(double));
    }
  }

 private:
  double mean(Index i, Index l) const { return sums_[i][l] / sums_[k_][k_]; }
  double product(Index i, Index l) const { return mean(i, l) - centre_[i] * centre_[l]; }

  const Penalty& args_;
  Index k_, batch_;
  Matrix<double> sums_, slope_, centred_, pull_, zeros_;
  double* centre_;
  double* inverse_size_;
  bool is_finite_ = false;
};

}  // namespace
}  // namespace odin
