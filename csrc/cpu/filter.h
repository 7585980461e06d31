// Selects, standardises and filters a row at a time, in L1: one read and one write of the data.
#pragma once

#include "../filter.h"
#include "lookahead.h"

namespace odin {
namespace {

// A stretch of outputs whose sources are consecutive, which is nearly all of them.
struct Run {
  Index begin, end, source;
};

class Runs {
 public:
  Runs(Arena& arena, const Index* sources, Index count) : runs_(arena.take<Run>(count)) {
    if (arena.only_measuring()) return;
    for (Index j = 0; j < count; ++j) {
      if (j == 0 || sources[j] != sources[j - 1] + 1) runs_[size_++] = {j, j, sources[j]};
      ++runs_[size_ - 1].end;
    }
  }

  const Run* begin() const { return runs_; }
  const Run* end() const { return runs_ + size_; }

 private:
  Run* runs_;
  Index size_ = 0;
};

// Sums are in double, so no float32 row can overflow them.
template <class Real>
void standardise(Real* y, Index width) {
  constexpr Index kStep = kLanes<double>;
  const Index whole = width / (2 * kStep) * 2 * kStep;
  const auto sum_of = [&](auto term) {
    Vector<double> even = {}, odd = {};
    for (Index c = 0; c < whole; c += 2 * kStep) {
      even += term(load_as<double>(y + c, Whole{}));
      odd += term(load_as<double>(y + c + kStep, Whole{}));
    }
    double sum = sum_lanes<double>(even + odd);
    for (Index c = whole; c < width; ++c) sum += term(double(y[c]));
    return sum;
  };
  const double first = y[0];  // about which a flat row's mean is exact
  const double mean = first + sum_of([&](auto value) { return value - first; }) / width;
  const double squares = sum_of([&](auto value) { return (value - mean) * (value - mean); });
  const double gain = squares == 0 ? 0 : 1 / __builtin_sqrt(squares / width);
  for_vectors<double>(width, [&](Index c, auto part) __attribute__((always_inline)) {
    store_as<double>(y + c, (load_as<double>(y + c, part) - mean) * gain, part);
  });
}

template <int kVectors, class Real>
ODIN_INLINE void convolve(Real* out, const Real* y, const Real* weights, Index width,
                          Index window) {
  Vector<Real> levels[kVectors], sums[kVectors] = {};
  ODIN_UNROLL for (int v = 0; v < kVectors; ++v) levels[v] = load(y + v * kLanes<Real>);
  for (Index t = 1; t < window; ++t) {
    ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Index at = v * kLanes<Real>;
      sums[v] += load(weights + t * width + at) * (load(y + t + at) - levels[v]);
    }
  }
  ODIN_UNROLL for (int v = 0; v < kVectors; ++v) {
    store(out + v * kLanes<Real>, sums[v] + load(weights + v * kLanes<Real>) * levels[v]);
  }
}

template <class Real>
void convolve_run(Real* out, const Real* y, const Filter& args, Run run, std::uintptr_t next_row) {
  constexpr int kBlock = 6;  // enough sums to hide a multiply-add's latency
  const Real* weights = static_cast<const Real*>(args.weights);
  const Index shift = run.source - run.begin;
  Index j = run.begin;
  for (; j + kBlock * kLanes<Real> <= run.end; j += kBlock * kLanes<Real>) {
    ODIN_UNROLL for (int at = 0; at < kBlock * kVectorBytes; at += kCacheLine) {
      Lookahead::prefetch(next_row + j * sizeof(Real) + at);
    }
    convolve<kBlock>(out + j, y + (j + shift), weights + j, args.width, args.window);
  }
  for (; j + kLanes<Real> <= run.end; j += kLanes<Real>) {
    convolve<1>(out + j, y + (j + shift), weights + j, args.width, args.window);
  }
  for (; j < run.end; ++j) {
    const Real* own = y + (j + shift);
    Real sum = 0;
    for (Index t = 1; t < args.window; ++t) sum += weights[t * args.width + j] * (own[t] - own[0]);
    out[j] = sum + weights[j] * own[0];
  }
}

template <class Real>
Index filter_as(const Filter& args, const Context& context) {
  const Index width = args.width, window = args.window;
  const Partition rows(args.rows, width * (1 + window), context);
  Arena arena(context.workspace);
  const Runs kept(arena, args.kept, width), taken(arena, args.firsts, window ? width : 0);
  Real** lines = take_each<Real*>(arena, rows.parts(),
                                  [&](Index) { return arena.take<Real>(width + window); });
  if (arena.only_measuring()) return arena.bytes();

  rows.run([&](Index part, Index begin, Index end) {
    for (Index t = 0; t < window; ++t) lines[part][width + t] = 0;
    for (Index r = begin; r < end; ++r) {
      const Real* x = static_cast<const Real*>(args.x) + r * args.row_stride;
      Real* out = static_cast<Real*>(args.out) + r * width;
      Real* y = window ? lines[part] : out;
      for (const Run& run : kept) {
        __builtin_memcpy(y + run.begin, x + run.source, (run.end - run.begin) * sizeof(Real));
      }
      if (args.standardise) standardise(y, width);
      const std::uintptr_t next_row = address_of(x + args.kept[0]) + args.row_stride * sizeof(Real);
      for (const Run& run : taken) convolve_run(out, y, args, run, next_row);
    }
  });
  return arena.bytes();
}

Index filter(const Filter& args, const Context& context) {
  return (args.dtype == DType::kFloat32 ? filter_as<float> : filter_as<double>)(args, context);
}

}  // namespace
}  // namespace odin
