// Completes a tile of rows at a time: one read and one write of the data.
//
// Every row has a small system of its own. The tile's matrices all come from one product, of its
// weights with a table of the axes' products in pairs. They are then solved with a row in each
// lane, so that no lane idles however low the rank.
#pragma once

#include "../complete.h"
#include "dense.h"

namespace odin {
namespace {

// Where entry (i, j <= i) of a lower triangle lies, row by row.
constexpr Index in_triangle(Index i, Index j = 0) { return i * (i + 1) / 2 + j; }

// What all threads read, padded with zeros.
template <class Real>
struct CompletionTables {
  Matrix<Real> axes;   // (r, n)
  Matrix<Real> pairs;  // (n, a triangle)
  Matrix<Real> mean, is_used, zeros;

  CompletionTables(Arena& arena, const Complete& args)
      : axes(take_tile<Real>(arena, args.rank, args.channels)),
        pairs(take_tile<Real>(arena, args.channels, in_triangle(args.rank))),
        mean(take_row<Real>(arena, args.mean, args.channels)),
        is_used(take_row<Real>(arena, args.is_used, args.channels)),
        zeros(take_row<Real>(arena, nullptr, greater(args.channels, in_triangle(args.rank)))) {
    Real* column = arena.take<Real>(args.rank);
    if (arena.only_measuring()) return;
    const Input<Real> given{static_cast<const Real*>(args.axes), args.channels};
    copy_rows(axes, given, args.rank, args.channels);
    for (Index c = 0; c < args.channels; ++c) {
      for (Index i = 0; i < args.rank; ++i) {
        column[i] = given[i][c];
        for (Index j = 0; j <= i; ++j) pairs[c][in_triangle(i, j)] = column[i] * column[j];
      }
    }
  }
};

template <class Real>
class Completer {
  using V = Vector<Real>;

 public:
  Completer(Arena& arena, const Complete& args, const CompletionTables<Real>& tables)
      : args_(args),
        tables_(tables),
        n_(args.channels),
        rank_(args.rank),
        priors_(static_cast<const Real*>(args.priors)),
        weights_(take_tile<Real>(arena, kTileRows, n_)),
        values_(take_tile<Real>(arena, kTileRows, n_)),
        work_(take_tile<Real>(arena, kTileRows, n_)),
        systems_(take_tile<Real>(arena, kTileRows, in_triangle(rank_))),
        scores_(take_tile<Real>(arena, kTileRows, rank_)),
        along_(take_tile<Real>(arena, kTileRows, rank_)),
        root_(arena.take<V>(in_triangle(rank_))),
        side_(arena.take<V>(rank_)),
        column_(arena.take<V>(rank_)) {}

  void run(Index begin, Index end) const {
    for (Index first = begin; first < end; first += kTileRows) {
      const Index rows = lesser(kTileRows, end - first);
      bool is_even[kTileRows];
      for (Index r = 0; r < rows; ++r) is_even[r] = read(first + r, r);
      if (args_.resolved) {
        find_scores(first, rows);
      } else {
        const Input<Real> known{static_cast<const Real*>(args_.scores) + first * rank_, rank_};
        copy_rows(scores_, known, rows, rank_);
      }
      if (args_.out) write(first, rows, is_even);
    }
  }

 private:
  static constexpr Index kTileRows = 2 * kRowBlock;

  const Real* row_of_x(Index row) const {
    return static_cast<const Real*>(args_.x) + row * args_.row_stride;
  }

  // Rows with gaps between them are left to the hardware.
  Lookahead ahead_of(const void* data, Index stride, Index row, Index products) const {
    if (!data || stride != n_) return {};
    return {address_of(data) + row * n_ * sizeof(Real), kTileRows * n_ * Index(sizeof(Real)),
            ceil_div(products * n_, kLanes<Real>)};
  }

  // Leaves u in `weights_`, d in `values_` and their product in `work_`. Says if u is all ones.
  bool read(Index row, Index r) const {
    const Real* x = row_of_x(row);
    const Real* given = static_cast<const Real*>(args_.weights);
    const Real* weights = given ? given + row * args_.weights_stride : tables_.is_used.data;
    const Real *mean = tables_.mean.data, *is_used = tables_.is_used.data;
    Real *u = weights_[r], *d = values_[r], *product = work_[r];
    const Real share = Real(1) / n_;  // of which no sum overflows
    V counts = {}, sums = {}, largest = {}, others = {}, faults = {};
    for_vectors<Real>(n_, [&](Index c, auto part) __attribute__((always_inline)) {
      const V value = load(x + c, part), weight = load(weights + c, part);
      const V w = value == value ? weight * load(is_used + c) : 0;
      store(u + c, w > 0 ? w : 0);
      store(d + c, w > 0 ? value - load(mean + c) : 0);
      counts += w > 0 ? V{} + 1 : 0;
      sums += w > 0 ? w * share : 0;
      largest = w > largest ? w : largest;
      others += w == weights[0] ? 0 : load(is_used + c);
      faults += (weight < 0) | (weight == Real(__builtin_inf())) ? V{} + 1 : 0;
    });
    const Index count = args_.observed[row] = Index(sum_lanes<Real>(counts));
    double level = count ? double(sum_lanes<Real>(sums)) * n_ / count : 1;
    if (sum_lanes<Real>(largest > Real(kMostOverMean * level) ? V{} + 1 : 0)) {
      level = capped_level(u, count, level);
    }
    const Real cap = Real(kMostOverMean * level);
    const Real gain = sum_lanes<Real>(faults)
                          ? Real(__builtin_nan(""))
                          : Real(1 / (level > args_.typical ? level : args_.typical));
    V overflow = {};
    for (Index c = 0; c < n_; c += kLanes<Real>) {
      const V w = load(u + c), weight = (w > cap ? cap : w) * gain, weighted = weight * load(d + c);
      store(u + c, weight), store(product + c, weighted);
      overflow += 0 * weighted;
    }
    const bool is_level = count == n_ && sum_lanes<Real>(others + overflow) == 0;
    return is_level && weights[0] >= Real(args_.typical);
  }

  double capped_level(const Real* w, Index count, double level) const {
    const Real share = Real(1) / n_;
    for (int round = 0; round < kCappingRounds; ++round) {
      const Real cap = Real(kMostOverMean * level);
      V above = {}, below = {};
      for (Index c = 0; c < n_; c += kLanes<Real>) {
        above += load(w + c) > cap ? V{} + 1 : 0;
        below += load(w + c) > cap ? 0 : load(w + c) * share;
      }
      const double room = count - kMostOverMean * double(sum_lanes<Real>(above));
      if (room > 0) level = double(sum_lanes<Real>(below)) * n_ / room;
    }
    return level;
  }

  void find_scores(Index first, Index rows) const {
    const Index pairs = in_triangle(rank_);
    Lookahead x_ahead = ahead_of(args_.x, args_.row_stride, first + rows, rows * rank_);
    dot_rows(scores_, tables_.zeros, work_, tables_.axes, rows, rank_, n_, x_ahead);
    multiply(systems_, tables_.zeros, as_is(weights_), tables_.pairs, rows, pairs, n_,
             ahead_of(args_.weights, args_.weights_stride, first + rows, rows * pairs));
    for (Index r = 0; r < rows; r += kLanes<Real>) solve(first, r, lesser(kLanes<Real>, rows - r));
  }

  // By Cholesky's factor, whose diagonal is kept inverted. Spare lanes repeat the last row.
  __attribute__((noinline)) void solve(Index first, Index from, Index count) const {
    for (Index lane = 0; lane < kLanes<Real>; ++lane) {
      const Index r = from + lesser(lane, count - 1);
      for (Index e = 0; e < in_triangle(rank_); ++e) root_[e][lane] = systems_[r][e];
      for (Index i = 0; i < rank_; ++i) side_[i][lane] = scores_[r][i];
    }
    const auto less_dot = [](V sum, const V* a, const V* b, Index size) {
      for (Index m = 0; m < size; ++m) sum -= a[m] * b[m];
      return sum;
    };
    for (Index j = 0; j < rank_; ++j) {
      V* own = root_ + in_triangle(j);
      const V pivot = less_dot(own[j], own, own, j);  // which only rounding makes negative
      own[j] = 1 / square_root<Real>((pivot < 0 ? 0 : pivot) + priors_[j]);
      for (Index i = j + 1; i < rank_; ++i) {
        V* below = root_ + in_triangle(i);
        below[j] = less_dot(below[j], below, own, j) * own[j];
      }
      side_[j] = less_dot(side_[j], own, side_, j) * own[j];
    }
    for (Index j = rank_ - 1; j >= 0; --j) {
      const V* own = root_ + in_triangle(j);
      side_[j] *= own[j];
      for (Index m = 0; m < j; ++m) side_[m] -= own[m] * side_[j];

      // A diagonal entry of the inverse is the squared length of a column of the factor's.
      column_[j] = own[j];
      V squares = own[j] * own[j];
      for (Index i = j + 1; i < rank_; ++i) {
        const V* below = root_ + in_triangle(i);
        column_[i] = less_dot(V{}, below + j, column_ + j, i - j) * below[i];
        squares += column_[i] * column_[i];
      }
      const V resolved = 1 - squares * priors_[j];
      for (Index lane = 0; lane < count; ++lane) {
        const Index at = (first + from + lane) * rank_ + j;
        static_cast<Real*>(args_.scores)[at] = scores_[from + lane][j] = side_[j][lane];
        static_cast<Real*>(args_.resolved)[at] = resolved[lane];
      }
    }
  }

  void write(Index first, Index rows, const bool* is_even) const {
    // With known scores, these are the only products that the next tile can be fetched behind.
    const auto ahead = [&](const void* data, Index stride) {
      return ahead_of(args_.resolved ? nullptr : data, stride, first + rows, rows * rank_);
    };
    multiply(work_, tables_.zeros, as_is(scores_), tables_.axes, rows, n_, rank_,
             ahead(args_.weights, args_.weights_stride));
    for (Index r = 0; r < rows; ++r) {
      const Real growth = Real(n_) / greater(args_.observed[first + r], 1);
      const Real *u = weights_[r], *d = values_[r];
      Real* e = work_[r];
      for (Index c = 0; c < n_; c += kLanes<Real>) {
        store(e + c, square_root<Real>(load(u + c) * growth) * (load(d + c) - load(e + c)));
      }
    }
    Lookahead x_ahead = ahead(args_.x, args_.row_stride);
    dot_rows(along_, tables_.zeros, work_, tables_.axes, rows, rank_, n_, x_ahead);
    for (Index r = 0; r < rows; ++r) {
      for (Index i = 0; i < rank_; ++i) scores_[r][i] += priors_[i] * scores_[r][i] - along_[r][i];
    }
    multiply(work_, work_, as_is(scores_), tables_.axes, rows, n_, rank_);
    for (Index r = 0; r < rows; ++r) {
      Real* out = static_cast<Real*>(args_.out) + (first + r) * n_;
      const Real *x = row_of_x(first + r), *centred = work_[r], *mean = tables_.mean.data;
      const bool is_copy = is_even[r];
      for_vectors<Real>(n_, [&](Index c, auto part) __attribute__((always_inline)) {
        store(out + c, is_copy ? load(x + c, part) : load(centred + c) + load(mean + c), part);
      });
    }
  }

  const Complete& args_;
  const CompletionTables<Real>& tables_;
  Index n_, rank_;
  const Real* priors_;
  Matrix<Real> weights_, values_, work_, systems_, scores_, along_;
  V *root_, *side_, *column_;
};

template <class Real>
Index complete_as(const Complete& args, const Context& context) {
  const Partition rows(args.rows, args.channels * in_triangle(args.rank + 4), context);
  Arena arena(context.workspace);
  const CompletionTables<Real> tables(arena, args);
  const auto completers = take_each<Completer<Real>>(
      arena, rows.parts(), [&](Index) { return Completer<Real>(arena, args, tables); });
  if (arena.only_measuring()) return arena.bytes();

  rows.run([&](Index part, Index begin, Index end) { completers[part].run(begin, end); });
  return arena.bytes();
}

Index complete(const Complete& args, const Context& context) {
  return (args.dtype == DType::kFloat32 ? complete_as<float> : complete_as<double>)(args, context);
}

}  // namespace
}  // namespace odin
