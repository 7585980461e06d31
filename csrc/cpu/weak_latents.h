// Chooses the latents that a tile of rows need not subtract, and makes up for them in double.
//
// If the weak latents E are left in, the sweep sees Q = R + Z_E W_E'. With S = Z'Z and G = W'W,
//
//   |R|^2 = |Q|^2 - 2 sum_E z_i' Q w_i + sum_EE S o G
//   Z1' R = Z1' Q - Z1' Z_E W_E'
//   R W   = Q W - Z_E G_E
//
// Their rounding grows with what is left in. So a tile may leave in only a fixed multiple of the
// residual of the tile before it, and the first tile nothing. That bounds the whole by the same
// multiple of |R|^2, whatever the rows and the order of the latents, and no tile is done twice.
#pragma once

#include "sums.h"

namespace odin {
namespace {

template <class Real>
class WeakLatents {
 public:
  WeakLatents(Arena& arena, Index latents, Index tile_rows)
      : k_(latents),
        tile_gram_(arena, k_ + 1),
        weight_gram_(arena, k_),
        s_{arena.take<double>((k_ + 1) * (k_ + 1)), k_ + 1},
        g_{arena.take<double>(k_ * k_), k_},
        owed_{arena.take<double>((k_ + 1) * k_), k_},
        panel_(take_matrix<double>(arena, k_, kPanel)),
        coupling_(take_matrix<Real>(arena, k_, k_)),
        rw_start_(take_matrix<Real>(arena, tile_rows, k_)),
        energies_(arena.take<double>(k_)),
        is_weak_(arena.take<Real>(k_ + 1)),
        order_(arena.take<Index>(k_)) {}

  // Starts a run of tiles, on these rows of W.
  void clear(const Real* weight, Index channels) {
    weight_gram_.clear();
    weight_gram_.add(weight, k_, channels);
    weight_gram_.write(g_.data);
    owed_.clear(k_ + 1);
    coupling_.clear(k_);
    for (Index i = 0; i < k_; ++i) order_[i] = i;
    is_weak_[k_] = 0;
    allowance_ = 0;
  }

  // Of a tile's Z1. Returns how many latents must be subtracted, which is at least 1.
  Index choose(Input<Real> z, Index rows) {
    tile_gram_.clear();
    tile_gram_.add(z.data, z.stride, rows);
    tile_gram_.write(s_.data);
    sort_by_energy();

    // Taking sizes counts latents that cancel one another, and those that line up.
    Index strong = k_;
    double size = 0;
    left_in_ = 0;
    for (; strong > 1; --strong) {
      const Index i = order_[strong - 1];
      double overlap = 0, overlap_size = 0;
      for (Index at = strong; at < k_; ++at) {
        const double term = s_[i][order_[at]] * g_[i][order_[at]];
        overlap += term;
        overlap_size += __builtin_fabs(term);
      }
      size += energies_[i] + 2 * overlap_size;
      if (!(size < allowance_)) break;  // NaN is subtracted
      left_in_ += energies_[i] + 2 * overlap;
    }
    for (Index at = 0; at < k_; ++at) is_weak_[order_[at]] = at >= strong;
    for (Index l = 0; l <= k_; ++l) {
      for (Index i = 0; i < k_; ++i) owed_[l][i] -= s_[l][i] * is_weak_[i];
    }
    return strong;
  }

  const Index* strongest_first() const { return order_; }
  const Real* is_weak() const { return is_weak_; }  // 1 or 0, for each column of Z1
  const GramSum& tile_gram() const { return tile_gram_; }

  // The tile's |R|^2, from its |Q|^2 - 2 sum_E z_i' Q w_i.
  double settle(double swept) {
    const double rr = swept + left_in_;
    allowance_ = kMostLeftIn * rr;
    return rr;
  }

  // The tile's R W - Q W.
  Input<Real> rw_start(Matrix<Real> z, Index rows) const {
    for (Index i = 0; i < k_; ++i) {
      for (Index l = 0; l < k_; ++l) coupling_[i][l] = Real(-g_[i][l] * is_weak_[i]);
    }
    rw_start_.clear(rows);
    add_product(rw_start_, as_is(z), coupling_, rows, k_, k_);
    return rw_start_;
  }

  // Turns the whole run's Z1' Q into Z1' R. Both it and W' are padded.
  void complete(Matrix<double> zr, Input<Real> weights, Index channels) const {
    for (Index first = 0; first < channels; first += kPanel) {
      const Index width = lesser(kPanel, channels - first);
      for (Index i = 0; i < k_; ++i) {
        for (Index c = 0; c < round_up(width, kStrip<double>); c += kLanes<double>) {
          store(panel_[i] + c, load_as<double>(weights[i] + first + c, Whole{}));
        }
      }
      add_product(zr.at(0, first), as_is(owed_), panel_, k_ + 1, width, k_);
    }
  }

 private:
  // A tile's float32 sums are good to 4e-6, even where every term rounds the same way. This
  // multiple of that is still within the 1e-4 that the errors are held to.
  static constexpr double kMostLeftIn = 16;
  static constexpr Index kPanel = 64;

  // By insertion, since the order changes little from one tile to the next.
  void sort_by_energy() {
    for (Index i = 0; i < k_; ++i) energies_[i] = s_[i][i] * g_[i][i];
    for (Index next = 1; next < k_; ++next) {
      const Index i = order_[next];
      Index at = next;
      for (; at && energies_[order_[at - 1]] < energies_[i]; --at) order_[at] = order_[at - 1];
      order_[at] = i;
    }
  }

  Index k_;
  GramSum tile_gram_, weight_gram_;
  Matrix<double> s_, g_;
  Matrix<double> owed_;  // -Z1' Z_E, summed over the tiles
  Matrix<double> panel_;
  Matrix<Real> coupling_, rw_start_;
  double* energies_;  // |z_i|^2 |w_i|^2
  Real* is_weak_;
  Index* order_;
  double left_in_ = 0;  // |Z_E W_E'|^2
  double allowance_ = 0;
};

}  // namespace
}  // namespace odin
