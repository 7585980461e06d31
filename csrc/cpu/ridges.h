// Many small positive definite systems, each by Cholesky's method in one thread's cache.
//
// A system and its right-hand sides lie side by side, as [A | P]. Factoring A = U'U a band of rows
// at a time then leaves [U | Y] with U'Y = P, and a pass back up the bands turns Y into the
// solution. Either way, a band takes off what the finished bands owe it in one register-blocked
// product.
#pragma once

#include "../ridges.h"
#include "sums.h"

namespace odin {
namespace {

class RidgeSolver {
 public:
  RidgeSolver(Arena& arena, const Ridges& args)
      : args_(args),
        size_(round_up(args.size, kBand)),
        sides_(round_up(size_, kStrip<double>)),
        width_(sides_ + args.targets),
        work_(take_matrix<double>(arena, size_, width_)) {}

  void run(Index begin, Index end) const {
    work_.clear(size_);
    for (Index task = begin; task < end; ++task) {
      const Index system = task / args_.count, ridge = task % args_.count;
      for (Index first = 0; first < size_; first += kBand) {
        fill(first, system, args_.ridges[ridge]);
        factor(first);
      }
      for (Index first = size_ - kBand; first >= 0; first -= kBand) substitute(first);
      for (Index i = 0; i < args_.size; ++i) {
        double* out = args_.out + ((system * args_.size + i) * args_.count + ridge) * args_.targets;
        __builtin_memcpy(out, work_[i] + sides_, args_.targets * sizeof(double));
      }
    }
  }

 private:
  using V = Vector<double>;
  static constexpr int kBand = kBlockLong;

  // A band's own triangle of U, with the reciprocals on its diagonal.
  struct Corner {
    double u[kBand][kBand];
  };

  // Vectors start at whole strips, so a band's first also holds a few entries below the diagonal.
  // They are worked on like the rest, and never read.
  static Index first_column(Index first) { return first / kStrip<double> * kStrip<double>; }

  // The rows that pad the last band are those of the identity.
  void fill(Index first, Index system, double ridge) const {
    const Index m = args_.size, from = first_column(first);
    for (Index i = first; i < first + kBand; ++i) {
      double* row = work_[i];
      __builtin_memset(row + from, 0, (work_.stride - from) * sizeof(double));
      if (i >= m) {
        row[i] = 1;
        continue;
      }
      const double *gram = args_.grams + (system * m + i) * m, *penalty = args_.penalty + i * m;
      for_vectors<double>(m - i, [&](Index c, auto part) {
        store(row + i + c, load(gram + i + c, part) + ridge * load(penalty + i + c, part), part);
      });
      __builtin_memcpy(row + sides_, args_.pulls + (system * m + i) * args_.targets,
                       args_.targets * sizeof(double));
    }
  }

  // band[:, begin:] -= factors rows[:, begin:]
  void take_off(Matrix<double> band, Scalars<double> factors, Input<double> rows, Index depth,
                Index begin) const {
    if (depth < 1) return;
    for_strips<double>(begin, width_, [&](auto vectors, Index c) {
      NoLookahead nothing;
      outer_block<kBand, vectors, true>(band.at(0, c), band.at(0, c), factors, rows.at(0, c), depth,
                                        nothing);
    });
  }

  void factor(Index first) const {
    const Matrix<double> band = work_.at(first, 0);
    take_off(band, transposed(work_.at(0, first)), work_, first, first_column(first));
    Corner corner;
    auto& u = corner.u;
    ODIN_UNROLL for (int r = 0; r < kBand; ++r) {
      ODIN_UNROLL for (int i = r; i < kBand; ++i) {
        double entry = band[r][first + i];
        ODIN_UNROLL for (int p = 0; p < r; ++p) entry -= u[p][r] * u[p][i];
        u[r][i] = i == r ? 1 / __builtin_sqrt(entry) : entry * u[r][r];
      }
    }
    divide<true>(band, corner, first_column(first));
  }

  void substitute(Index first) const {
    const Matrix<double> band = work_.at(first, 0);
    const Index later = first + kBand;
    take_off(band, as_is(band.at(0, later)), work_.at(later, 0), size_ - later, sides_);
    Corner corner;
    ODIN_UNROLL for (int r = 0; r < kBand; ++r) {
      ODIN_UNROLL for (int i = r; i < kBand; ++i) corner.u[r][i] = band[r][first + i];
      corner.u[r][r] = 1 / corner.u[r][r];
    }
    divide<false>(band, corner, sides_);
  }

  // band[:, begin:] is divided on the left by the corner's transpose, or by the corner.
  template <bool kDownwards>
  void divide(Matrix<double> band, const Corner corner, Index begin) const {
    for (Index c = begin; c < width_; c += kLanes<double>) {
      V solved[kBand];
      ODIN_UNROLL for (int step = 0; step < kBand; ++step) {
        const int r = kDownwards ? step : kBand - 1 - step;
        V left = load(band[r] + c);
        ODIN_UNROLL for (int done = 0; done < step; ++done) {
          const int p = kDownwards ? done : kBand - 1 - done;
          left -= (kDownwards ? corner.u[p][r] : corner.u[r][p]) * solved[p];
        }
        store(band[r] + c, solved[r] = left * corner.u[r][r]);
      }
    }
  }

  const Ridges& args_;
  Index size_;   // in whole bands
  Index sides_;  // the column at which P starts
  Index width_;
  Matrix<double> work_;
};

Index ridges(const Ridges& args, const Context& context) {
  const Index work = args.size * args.size * (args.size / 6 + args.targets);
  const Partition tasks(args.systems * args.count, work, context);
  Arena arena(context.workspace);
  const auto solvers =
      take_each<RidgeSolver>(arena, tasks.parts(), [&](Index) { return RidgeSolver(arena, args); });
  if (arena.only_measuring()) return arena.bytes();

  tasks.run([&](Index part, Index begin, Index end) { solvers[part].run(begin, end); });
  return arena.bytes();
}

}  // namespace
}  // namespace odin
