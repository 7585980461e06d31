// Dense layers on tiles of rows: the forward pass, the backward pass and Adam.
//
// One product does all the arithmetic. Its blocks are one to three vectors wide, so 96 columns are
// not padded to 128. Every matrix has room for whole blocks of rows. What lands in the spare rows
// is never read into a result, since a sum over rows or columns always stops at the true count.
#pragma once

#include "activations.h"
#include "sums.h"

namespace odin {
namespace {

constexpr Index kRowBlock = 8;

template <class Real>
Matrix<Real> take_tile(Arena& arena, Index rows, Index columns) {
  rows = round_up(rows, kRowBlock);
  const Matrix<Real> tile = take_matrix<Real, kLanes<Real>>(arena, rows, columns);
  if (tile.data) tile.clear(rows);
  return tile;
}

// A copy of an optional vector, with a stride of 0: it reads as the same in every row.
template <class Real>
Matrix<Real> take_row(Arena& arena, const void* from, Index width, Real otherwise = 0) {
  const Matrix<Real> row = take_matrix<Real, kLanes<Real>>(arena, 1, width);
  if (row.data) pack_row(row, from, width);
  for (Index c = 0; row.data && !from && c < width; ++c) row.data[c] = otherwise;
  return {row.data, 0};
}

// Calls body(row, column) on each vector of a tile.
template <class Real, class Body>
ODIN_INLINE void for_tile(Index rows, Index columns, Body body) {
  for (Index r = 0; r < rows; ++r) {
    for (Index c = 0; c < columns; c += kLanes<Real>) body(r, c);
  }
}

constexpr int kWidestBlock = 3;
constexpr Index kPanel = 128;  // the depth at which a strip of the right operand stays in L1

template <int kVectors, class Real, class Ahead>
__attribute__((noinline)) void multiply_strip(Matrix<Real> c, Matrix<Real> start, Scalars<Real> a,
                                              Matrix<Real> b, Index rows, Index depth,
                                              Ahead& shared) {
  Ahead ahead = shared;
  // A block of one vector needs all its rows to hide the latency of a multiply-add.
  constexpr int kRows = kRegisters == 32 || kVectors == 1 ? kRowBlock : kRowBlock / 2;
  for (Index r = 0; r < rows; r += kRows) {
    outer_block<kRows, kVectors, false>(c.at(r, 0), start.at(r, 0), a.at(r, 0), b, depth, ahead);
  }
  shared = ahead;
}

// c = start + a b. Each element is one chain of multiply-adds, in order of depth.
template <class Real, class Ahead = NoLookahead>
void multiply(Matrix<Real> c, Matrix<Real> start, Scalars<Real> a, Matrix<Real> b, Index rows,
              Index columns, Index depth, Ahead ahead = {}) {
  for (Index p = 0; p < depth; p += kPanel, start = c) {
    for_blocks<kWidestBlock>(ceil_div(columns, kLanes<Real>), [&](auto width, Index vector) {
      const Index column = vector * kLanes<Real>;
      multiply_strip<width>(c.at(0, column), start.at(0, column), a.at(0, p), b.at(p, column), rows,
                            lesser(kPanel, depth - p), ahead);
    });
  }
}

enum Copies { kByInput = 1, kByOutput = 2, kBothWays = 3 };

// A layer's weights, copied into the shapes that the products read.
template <class Real>
struct Dense {
  Layer layer;
  Matrix<Real> by_input;   // (inputs, outputs), for `apply`
  Matrix<Real> by_output;  // (outputs, inputs), for `pass_back` or for dot products
  Matrix<Real> bias;
  Matrix<Real> zeros;

  Dense(Arena& arena, const Layer& from, Copies copies)
      : layer(from),
        by_input(copies & kByInput ? take_tile<Real>(arena, from.inputs, from.outputs) : kAbsent),
        by_output(copies & kByOutput ? take_tile<Real>(arena, from.outputs, from.inputs) : kAbsent),
        bias(take_row<Real>(arena, from.bias.values, from.outputs)),
        zeros(take_row<Real>(arena, nullptr, from.inputs)) {
    for (Index first = 0; bias.data && first < from.outputs; first += kBand) pack(first);
  }

  static constexpr Matrix<Real> kAbsent = {};
  // The outputs of one band share no cache line of `by_input` with another's.
  static constexpr Index kBand = kCacheLine / sizeof(Real);

  void pack(Index first) const {
    const Index n = layer.inputs, count = lesser(kBand, layer.outputs - first);
    const Real* from = static_cast<const Real*>(layer.weight.values) + first * n;
    for (Index i = 0; by_input.data && i < n; ++i) {
      for (Index o = 0; o < count; ++o) by_input[i][first + o] = from[o * n + i];
    }
    for (Index o = 0; by_output.data && o < count; ++o) {
      __builtin_memcpy(by_output[first + o], from + o * n, n * sizeof(Real));
    }
  }

  void apply(Matrix<Real> to, Matrix<Real> from, Index rows) const {
    multiply(to, bias, as_is(from), by_input, rows, layer.outputs, layer.inputs);
  }

  void pass_back(Matrix<Real> to, Matrix<Real> upstream, Index rows) const {
    multiply(to, zeros, as_is(upstream), by_output, rows, layer.inputs, layer.outputs);
  }

  // In place. `slopes` may be empty.
  __attribute__((noinline)) void activate(Matrix<Real> tile, Matrix<Real> slopes,
                                          Index rows) const {
    with_activation(layer.activation, [&](auto kind) {
      for_tile<Real>(rows, layer.outputs, [=](Index r, Index c) __attribute__((always_inline)) {
        const auto [value, slope] = activated<decltype(kind)::value, Real>(load(tile[r] + c));
        store(tile[r] + c, value);
        if (slopes.data) store(slopes[r] + c, slope);
      });
    });
  }
};

template <class Real>
const Dense<Real>* take_layers(Arena& arena, Network network, Copies first, Copies later) {
  return take_each<Dense<Real>>(arena, network.depth, [&](Index l) {
    return Dense<Real>(arena, network.layers[l], l ? later : first);
  });
}

// One thread's way through a network: what the forward pass leaves for the backward pass, and the
// gradient of that thread's rows.
template <class Real>
class Tape {
 public:
  struct Record {
    Matrix<Real> values, slopes;  // (kept rows, outputs)
    Matrix<Real> upstream;        // (tile rows, outputs)
    Matrix<Real> grad_weight, grad_bias;
  };

  Tape(Arena& arena, Network network, const Dense<Real>* layers, Index kept_rows, Index tile_rows)
      : layers_(layers),
        depth_(network.depth),
        input_(take_tile<Real>(arena, kept_rows, network.layers[0].inputs)),
        records_(take_each<Record>(arena, depth_, [&](Index l) {
          const Layer& layer = network.layers[l];
          return Record{take_tile<Real>(arena, kept_rows, layer.outputs),
                        take_tile<Real>(arena, kept_rows, layer.outputs),
                        take_tile<Real>(arena, tile_rows, layer.outputs),
                        take_tile<Real>(arena, layer.outputs, layer.inputs),
                        take_row<Real>(arena, nullptr, layer.outputs)};
        })) {}

  Matrix<Real> input(Index first) const { return input_.at(first, 0); }
  Matrix<Real> upstream() const { return records_[depth_ - 1].upstream; }
  const Record& record(Index l) const { return records_[l]; }

  // From input(first) to the network's output.
  Matrix<Real> forward(Index first, Index rows) const {
    Matrix<Real> from = input(first);
    for (Index l = 0; l < depth_; ++l) {
      const Matrix<Real> to = records_[l].values.at(first, 0);
      layers_[l].apply(to, from, rows);
      layers_[l].activate(to, records_[l].slopes.at(first, 0), rows);
      from = to;
    }
    return from;
  }

  // From upstream() to the gradients, which start afresh or are added to; and to `grad_input`, if
  // that is not empty.
  void backward(Index first, Index rows, bool afresh, Matrix<Real> grad_input) const {
    for (Index l = depth_ - 1; l >= 0; --l) {
      const Dense<Real>& dense = layers_[l];
      const Record& own = records_[l];
      through_activation(own, dense.layer, first, rows, afresh);
      multiply(own.grad_weight, afresh ? dense.zeros : own.grad_weight, transposed(own.upstream),
               l ? records_[l - 1].values.at(first, 0) : input(first), dense.layer.outputs,
               dense.layer.inputs, rows);
      const Matrix<Real> below = l ? records_[l - 1].upstream : grad_input;
      if (below.data) dense.pass_back(below, own.upstream, rows);
    }
  }

 private:
  // upstream *= slopes, and its column sums are the bias's gradient.
  static void through_activation(Record own, const Layer& layer, Index first, Index rows,
                                 bool afresh) {
    const bool is_bent = layer.activation != Activation::kNone;
    for (Index c = 0; c < layer.outputs; c += kLanes<Real>) {
      Vector<Real> sum = afresh ? Vector<Real>{} : load(own.grad_bias.data + c);
      for (Index r = 0; r < rows; ++r) {
        Vector<Real> upstream = load(own.upstream[r] + c);
        if (is_bent) store(own.upstream[r] + c, upstream *= load(own.slopes[first + r] + c));
        sum += upstream;
      }
      store(own.grad_bias.data + c, sum);
    }
  }

  const Dense<Real>* layers_;
  Index depth_;
  Matrix<Real> input_;
  const Record* records_;
};

// One step of Adam (Kingma and Ba 2015) with decoupled weight decay, as torch's AdamW arranges it.
template <class Real>
class AdamStep {
 public:
  AdamStep(const Adam& adam, double rate, Index step)
      : mean_share_(1 - adam.beta1),
        square_kept_(adam.beta2),
        square_share_(1 - adam.beta2),
        epsilon_(adam.epsilon),
        kept_(1 - rate * adam.weight_decay),
        size_(rate / (1 - __builtin_pow(adam.beta1, step + 1))),
        unbias_(1 / __builtin_sqrt(1 - __builtin_pow(adam.beta2, step + 1))) {}

  // Updates `count` elements from `first` on. gradient(c) is the vector c elements along them.
  template <class Gradient>
  ODIN_INLINE void apply(Parameter parameter, Index first, Index count, Gradient gradient) const {
    Real* values = static_cast<Real*>(parameter.values) + first;
    Real* means = static_cast<Real*>(parameter.mean) + first;
    Real* squares = static_cast<Real*>(parameter.square) + first;
    for_vectors<Real>(count, [&](Index c, auto part) __attribute__((always_inline)) {
      const Vector<Real> g = gradient(c), before = load(means + c, part);
      const Vector<Real> mean = before + mean_share_ * (g - before);
      const Vector<Real> square = square_kept_ * load(squares + c, part) + square_share_ * g * g;
      const Vector<Real> move = size_ * mean / (square_root<Real>(square) * unbias_ + epsilon_);
      store(means + c, mean, part);
      store(squares + c, square, part);
      store(values + c, kept_ * load(values + c, part) - move, part);
    });
  }

 private:
  Real mean_share_, square_kept_, square_share_, epsilon_, kept_, size_, unbias_;
};

}  // namespace
}  // namespace odin
