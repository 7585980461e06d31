// Matérn bumps about a few hundred centres. The lanes run over the centres.
//
// To sum them, a tile's bumps are worked out into L1, and leave it as dot products with the
// heights.
#pragma once

#include "../bumps.h"
#include "dense.h"

namespace odin {
namespace {

// In multiply-adds, to judge what is worth a thread.
constexpr Index kWorkOfABump = 32;

// Points by coordinate, so that a vector holds several. Spare lanes repeat the last point.
class Cloud {
 public:
  using V = Vector<double>;

  Cloud(Arena& arena, const double* points, Index count, Index inputs)
      : count_(count), inputs_(inputs), columns_(take_matrix<double>(arena, inputs, count)) {
    for (Index c = 0; columns_.data && c < round_up(count, kStrip<double>); ++c) {
      const double* point = points + lesser(c, count - 1) * inputs;
      for (Index i = 0; i < inputs; ++i) columns_[i][c] = point[i];
    }
  }

  V coordinate(Index i, Index c) const { return load(columns_[i] + c); }

  // Calls body(c, the squared distances from `from` to the points from c on).
  template <class Body>
  ODIN_INLINE void for_squares(const double* from, Body body) const {
    const Cloud self = *this;  // a local copy cannot alias the body's stores
    for (Index c = 0; c < self.count_; c += kStrip<double>) {
      V squares[kBlockShort] = {};
      for (Index i = 0; i < self.inputs_; ++i) {
        ODIN_UNROLL for (int v = 0; v < kBlockShort; ++v) {
          const V apart = from[i] - self.coordinate(i, c + v * kLanes<double>);
          squares[v] += apart * apart;
        }
      }
      ODIN_UNROLL for (int v = 0; v < kBlockShort; ++v) body(c + v * kLanes<double>, squares[v]);
    }
  }

 private:
  Index count_, inputs_;
  Matrix<double> columns_;
};

ODIN_INLINE Vector<double> least_of(Vector<double> a, Vector<double> b) { return a < b ? a : b; }

ODIN_INLINE double least_lane(Vector<double> values) {
  double least = values[0];
  for (int lane = 1; lane < kLanes<double>; ++lane) {
    least = values[lane] < least ? values[lane] : least;
  }
  return least;
}

// Writes the bumps at a point, and returns the least of distance + handicap(c). The roots and the
// exponentials take a loop each: in one, the chain is too long for the core to overlap its turns.
template <class Handicap>
ODIN_INLINE double bumps_at(double* bumps, const Cloud& centres, Index count, const double* point,
                            Handicap handicap) {
  Vector<double> least = Vector<double>{} + __builtin_inf();
  centres.for_squares(point, [&](Index c, Vector<double> squares) __attribute__((always_inline)) {
    const Vector<double> apart = square_root<double>(squares);
    least = least_of(apart + handicap(c), least);
    store(bumps + c, apart);
  });
  for (Index c = 0; c < count; c += kStrip<double>) {
    ODIN_UNROLL for (int v = 0; v < kBlockShort; ++v) {
      const Vector<double> apart = load(bumps + c + v * kLanes<double>);
      store(bumps + c + v * kLanes<double>, (1 + apart) * saturating_exp<double>(-apart));
    }
  }
  return least_lane(least);
}

double clamped_scalar(double value, double limit) {
  return value > limit ? limit : value < -limit ? -limit : value;  // lets NaN through
}

class BumpTile {
 public:
  BumpTile(Arena& arena, const Bumps& args, const Cloud& centres, const Dense<double>& heights)
      : args_(args),
        centres_(centres),
        heights_(heights),
        point_(arena.take<double>(args.inputs)),
        bumps_(take_matrix<double>(arena, kRowBlock, args.count)),
        sums_(take_tile<double>(arena, kRowBlock, args.outputs)) {}

  void run(Index begin, Index end) const {
    for (Index first = begin; first < end; first += kRowBlock) {
      const Index rows = lesser(kRowBlock, end - first);
      double fades[kRowBlock];
      for (Index r = 0; r < rows; ++r) {
        const double* x = args_.x + (first + r) * args_.row_stride;
        for (Index i = 0; i < args_.inputs; ++i) {
          point_[i] = clamped_scalar(x[i] * args_.scales[i], args_.limit);
        }
        fades[r] =
            fade(bumps_at(bumps_[r], centres_, args_.count, point_, [](Index) { return 0; }));
      }
      Lookahead nothing;
      dot_rows(sums_, heights_.bias, bumps_, heights_.by_output, rows, args_.outputs, args_.count,
               nothing);
      for (Index r = 0; r < rows; ++r) {
        double* out = args_.out + (first + r) * args_.outputs;
        for (Index o = 0; o < args_.outputs; ++o) out[o] = fades[r] * sums_[r][o];
      }
    }
  }

 private:
  double fade(double nearest) const {
    const double share = nearest < args_.reach ? nearest / args_.reach : 1;
    const double root = 1 - share * share * (share * share);
    return root * root;
  }

  const Bumps& args_;
  Cloud centres_;
  Dense<double> heights_;
  double* point_;
  Matrix<double> bumps_, sums_;
};

Index bumps(const Bumps& args, const Context& context) {
  const Partition rows(args.rows, args.count * (kWorkOfABump + args.inputs + args.outputs),
                       context);
  Arena arena(context.workspace);
  const Cloud centres(arena, args.centres, args.count, args.inputs);
  const Parameter weight{const_cast<double*>(args.heights), nullptr, nullptr};
  const Dense<double> heights(arena, {args.count, args.outputs, Activation::kNone, weight, {}},
                              kByOutput);
  const auto tiles = take_each<BumpTile>(
      arena, rows.parts(), [&](Index) { return BumpTile(arena, args, centres, heights); });
  if (arena.only_measuring()) return arena.bytes();

  rows.run([&](Index part, Index begin, Index end) { tiles[part].run(begin, end); });
  return arena.bytes();
}

Index bump_table(const BumpTable& args, const Context& context) {
  const Partition rows(args.rows, args.count * (kWorkOfABump + args.inputs), context);
  Arena arena(context.workspace);
  const Cloud centres(arena, args.centres, args.count, args.inputs);
  const Cloud folds(arena, args.centres_folds, args.count, 1);
  const Matrix<double> points = take_matrix<double>(arena, rows.parts(), args.inputs);
  const Matrix<double> bumps = take_matrix<double>(arena, rows.parts(), args.count);
  if (arena.only_measuring()) return arena.bytes();

  rows.run([&](Index part, Index begin, Index end) {
    const Vector<double> none = {}, hidden = none + args.hidden;
    for (Index row = begin; row < end; ++row) {
      for (Index i = 0; i < args.inputs; ++i) {
        points[part][i] = clamped_scalar(args.points[row * args.inputs + i], args.limit);
      }
      const double own = args.folds[row];
      args.nearest[row] = bumps_at(bumps[part], centres, args.count, points[part], [&](Index c) {
        return folds.coordinate(0, c) == own ? hidden : none;
      });
      __builtin_memcpy(args.table + row * args.count, bumps[part], args.count * sizeof(double));
    }
  });
  return arena.bytes();
}

// Here the lanes run over all the points. Each choice waits for the last, so one thread makes them.
Index farthest(const Farthest& args, const Context& context) {
  Arena arena(context.workspace);
  const Cloud cloud(arena, args.points, args.rows, args.inputs);
  const Matrix<double> apart = take_matrix<double>(arena, 1, args.rows);
  if (arena.only_measuring()) return arena.bytes();

  for (Index row = 0; row < apart.stride; ++row) apart.data[row] = __builtin_inf();
  for (Index next = 1; next < args.count; ++next) {
    Vector<double> negated = {};  // the most, as the least of its negative
    cloud.for_squares(args.points + args.chosen[next - 1] * args.inputs,
                      [&](Index c, Vector<double> squares) __attribute__((always_inline)) {
                        squares = least_of(squares, load(apart.data + c));
                        store(apart.data + c, squares);
                        negated = least_of(-squares, negated);
                      });
    if (next < args.given) continue;
    const double most = -least_lane(negated);
    Index row = 0;
    while (row + 1 < args.rows && apart.data[row] != most) ++row;
    args.chosen[next] = row;
  }
  return arena.bytes();
}

}  // namespace
}  // namespace odin
