// Sums over the rows of the data: split between threads, added in a fixed order, and accurate
// for any number of rows.
#pragma once

#include "tiles.h"

namespace odin {
namespace {

// Cuts a range into one contiguous part a thread. Results belong to parts, never to threads, so
// the bits stay the same even if OpenMP supplies a smaller team.
class Partition {
 public:
  Partition(Index count, Index work_per_item, const Context& context)
      : count_(count), threads_(context.threads) {
    constexpr Index kWorthAThread = 1 << 16;
    parts_ = clamp(count * work_per_item / kWorthAThread, 1, lesser(context.threads, count));
  }

  Index parts() const { return parts_; }

  Index edge(Index part) const { return count_ * part / parts_; }

  // Calls body(part, begin, end) on every part. The team is whole even when some of it has no part,
  // because libgomp ends and starts threads whenever the size changes.
  template <class Body>
  void run(Body body) const {
#pragma omp parallel for schedule(static, 1) num_threads(threads_) if (parts_ > 1)
    for (Index part = 0; part < parts_; ++part) body(part, edge(part), edge(part + 1));
  }

 private:
  Index count_;
  int threads_;
  Index parts_;
};

// An array of make(0), make(1), ..., each of which may take buffers of its own from the arena.
template <class Item, class Make>
Item* take_each(Arena& arena, Index count, Make make) {
  Item* items = arena.take<Item>(count);
  for (Index index = 0; index < count; ++index) {
    const Item item = make(index);
    if (items) __builtin_memcpy(static_cast<void*>(items + index), &item, sizeof item);
  }
  return items;
}

// Over whole vectors of double.
template <class Real>
void add_to(double* sums, const Real* terms, Index count) {
  for (Index i = 0; i < count; i += kLanes<double>) {
    store(sums + i, load(sums + i) + load_as<double>(terms + i, Whole{}));
  }
}

// A matrix that is summed in Real, at full vector width, and folded into double every so many
// rows, so its rounding error does not grow with N.
template <class Real>
class RunningSum {
 public:
  RunningSum(Arena& arena, Index rows, Index columns, Index fold_every = 512)
      : recent(take_matrix<Real>(arena, rows, columns)),
        total{arena.take<double>(rows * recent.stride), recent.stride},
        rows_(rows),
        fold_every_(fold_every) {}

  void clear() {
    recent.clear(rows_);
    total.clear(rows_);
  }

  void count_rows(Index added) {
    if ((unfolded_ += added) >= fold_every_) fold();
  }

  void fold() {
    add_to(total.data, recent.data, rows_ * recent.stride);
    recent.clear(rows_);
    unfolded_ = 0;
  }

  void merge(const RunningSum& other) {
    add_to(total.data, other.total.data, rows_ * total.stride);
  }

  Matrix<Real> recent;
  Matrix<double> total;

 private:
  Index rows_, fold_every_;
  Index unfolded_ = 0;
};

// The Gram matrix of rows that arrive in tiles, in double. Strips below the diagonal are skipped.
class GramSum {
 public:
  GramSum(Arena& arena, Index width)
      : tile_(take_matrix<double>(arena, kTileRows, width)),
        upper_(take_matrix<double>(arena, width, width)),
        width_(width) {}

  void clear() {
    tile_.clear(kTileRows);
    upper_.clear(width_);
  }

  template <class Real>
  void add(const Real* rows, Index stride, Index count) {
    add_rows(count, [&](Index row, double* to) {
      for_vectors<double>(width_, [&](Index i, auto part) {
        store(to + i, load_as<double>(rows + row * stride + i, part));
      });
    });
  }

  // write(row, to) gives each of them.
  template <class Write>
  void add_rows(Index count, Write write) {
    for (Index first = 0; first < count; first += kTileRows) {
      const Index depth = lesser(kTileRows, count - first);
      for (Index r = 0; r < depth; ++r) write(first + r, tile_[r]);
      for (Index column = 0; column < width_; column += kStrip<double>) {
        const Index end = lesser(width_, column + kStrip<double>);
        add_product(upper_.at(0, column), transposed(tile_), tile_.at(0, column), end, end - column,
                    depth);
      }
    }
  }

  void merge(const GramSum& other) {
    add_to(upper_.data, other.upper_.data, width_ * upper_.stride);
  }

  const double* upper_row(Index i) const { return upper_[i]; }

  template <class Real>
  void write(Real* gram) const {
    for (Index i = 0; i < width_; ++i) {
      for (Index l = 0; l < width_; ++l) {
        gram[i * width_ + l] = Real(upper_[lesser(i, l)][greater(i, l)]);
      }
    }
  }

 private:
  static constexpr Index kTileRows = 64;
  Matrix<double> tile_;
  Matrix<double> upper_;
  Index width_;
};

}  // namespace
}  // namespace odin
