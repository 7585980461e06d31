// A network's forward pass over any number of rows, in one read of them.
//
// Each thread takes its rows a tile at a time. The first layer may be thousands of channels deep,
// so it takes the tile a panel at a time: the panel is standardised into the cache and multiplied
// there, while the next tile is prefetched.
#pragma once

#include "dense.h"

namespace odin {
namespace {

// A deep layer of few outputs is taken as dot products. They leave no lane idle, and each lane has
// a short sum of its own, which rounds several times less than one long one.
bool is_funnel(const Layer& layer) {
  return layer.inputs >= 128 && layer.inputs >= 4 * layer.outputs;
}

template <class Real, class Data>
class Evaluator {
 public:
  Evaluator(Arena& arena, const Forward& args, const Dense<Real>* layers, Matrix<Real> offset,
            Matrix<Real> gain)
      : args_(args),
        layers_(layers),
        channels_(args.network.layers[0].inputs),
        is_funnel_(is_funnel(args.network.layers[0])),
        depth_(is_funnel_ ? even_panel<Real>(channels_) : kPanel),
        offset_(offset),
        gain_(gain),
        panel_(take_tile<Real>(arena, kTileRows, depth_)),
        means_(take_row<Real>(arena, nullptr, kTileRows).data),
        outputs_(take_each<Matrix<Real>>(arena, args.network.depth, [&](Index l) {
          return take_tile<Real>(arena, kTileRows, args.network.layers[l].outputs);
        })) {}

  void run(Index begin, Index end) const {
    const Index last = args_.network.depth - 1;
    for (Index first = begin; first < end; first += kTileRows) {
      const Index rows = lesser(kTileRows, end - first);
      first_layer(first, rows);
      for (Index l = 0; l <= last; ++l) {
        if (l) layers_[l].apply(outputs_[l], outputs_[l - 1], rows);
        layers_[l].activate(outputs_[l], {}, rows);
      }
      args_.out_dtype == DType::kFloat32 ? write<float>(first, rows) : write<Real>(first, rows);
    }
  }

 private:
  static constexpr Index kTileRows = 3 * kRowBlock;

  const Data* row_of_x(Index row) const {
    return static_cast<const Data*>(args_.x) + row * args_.row_stride;
  }

  template <class Part>
  ODIN_INLINE static Vector<Real> read(const Data* row, Index step, Index column, Part part) {
    if (step == 1) return load_as<Real>(row + column, part);
    Data lanes[kLanes<Real>] = {};
    for (Index lane = 0; lane < count_of<Real>(part); ++lane) {
      lanes[lane] = row[(column + lane) * step];
    }
    return load_as<Real>(lanes, Whole{});
  }

  void first_layer(Index first, Index rows) const {
    const Dense<Real>& dense = layers_[0];
    const Index outputs = dense.layer.outputs;
    const Matrix<Real> sums = outputs_[0];
    if (args_.remove_mean) find_means(first, rows);
    for (Index r = 0; args_.squares && r < rows; ++r) args_.squares[first + r] = 0;
    // Rows with gaps between them are left to the hardware.
    const bool is_dense = args_.channel_stride == 1 && args_.row_stride == channels_;
    const bool is_plain = args_.channel_stride == 1 && __builtin_isinf(args_.reach);
    auto next = address_of(row_of_x(first)) + rows * channels_ * sizeof(Data);
    for (Index p = 0; p < channels_; p += depth_) {
      const Index depth = lesser(depth_, channels_ - p), bytes = rows * depth * sizeof(Data);
      is_plain ? standardise<true>(first, rows, p, depth)
               : standardise<false>(first, rows, p, depth);
      Lookahead ahead;
      if (is_dense) ahead = {next, bytes, ceil_div(rows * outputs * depth, kLanes<Real>)};
      if (is_funnel_) {
        dot_rows(sums, p ? sums : dense.bias, panel_, dense.by_output.at(0, p), rows, outputs,
                 depth, ahead);
      } else {
        multiply(sums, p ? sums : dense.bias, as_is(panel_), dense.by_input.at(p, 0), rows, outputs,
                 depth, ahead);
      }
      next += bytes;
    }
  }

  void find_means(Index first, Index rows) const {
    for (Index r = 0; r < rows; ++r) {
      Vector<Real> sum = {};
      for_vectors<Real>(channels_, [&](Index c, auto part) {
        sum += read(row_of_x(first + r), args_.channel_stride, c, part);
      });
      means_[r] = sum_lanes<Real>(sum) / channels_;
    }
  }

  // The usual case of adjacent channels and no clamp has a loop of its own.
  template <bool kPlain>
  __attribute__((noinline)) void standardise(Index first, Index rows, Index column,
                                             Index width) const {
    const Real *offset = offset_.data + column, *gain = gain_.data + column;
    const Real reach = Real(args_.reach);
    const Index step = kPlain ? 1 : args_.channel_stride;
    for (Index r = 0; r < rows; ++r) {
      const Data* from = row_of_x(first + r) + column * step;
      const Real mean = means_[r];
      Real* to = panel_[r];
      Vector<Real> squares = {};
      for_vectors<Real>(width, [&](Index c, auto part) __attribute__((always_inline)) {
        Vector<Real> value = (read(from, step, c, part) - mean - load(offset + c)) * load(gain + c);
        if (!kPlain) value = clamped<Real>(value, reach);
        store(to + c, value);
        squares += value * value;
      });
      if (args_.squares) args_.squares[first + r] += sum_lanes<Real>(squares);
    }
  }

  template <class Out>
  void write(Index first, Index rows) const {
    const Index last = args_.network.depth - 1, width = layers_[last].layer.outputs;
    for (Index r = 0; r < rows; ++r) {
      const Real* from = outputs_[last][r];
      Out* to = static_cast<Out*>(args_.out) + (first + r) * width;
      for_vectors<Real>(width,
                        [&](Index c, auto part) { store_as<Real>(to + c, load(from + c), part); });
    }
  }

  const Forward& args_;
  const Dense<Real>* layers_;
  Index channels_;
  bool is_funnel_;
  Index depth_;  // of a panel
  Matrix<Real> offset_, gain_, panel_;
  Real* means_;
  const Matrix<Real>* outputs_;
};

Index multiply_adds(Network network) {
  Index total = 0;
  for (Index l = 0; l < network.depth; ++l) {
    total += network.layers[l].inputs * network.layers[l].outputs;
  }
  return total;
}

template <class Real, class Data>
Index forward_as(const Forward& args, const Context& context) {
  const Index n = args.network.layers[0].inputs;
  const Partition rows(args.rows, multiply_adds(args.network), context);
  Arena arena(context.workspace);
  const Copies first = is_funnel(args.network.layers[0]) ? kByOutput : kByInput;
  const auto layers = take_layers<Real>(arena, args.network, first, kByInput);
  const auto offset = take_row<Real>(arena, args.offset, n);
  const auto gain = take_row<Real>(arena, args.gain, n, 1);
  const auto evaluators = take_each<Evaluator<Real, Data>>(arena, rows.parts(), [&](Index) {
    return Evaluator<Real, Data>(arena, args, layers, offset, gain);
  });
  if (arena.only_measuring()) return arena.bytes();

  rows.run([&](Index part, Index begin, Index end) { evaluators[part].run(begin, end); });
  return arena.bytes();
}

Index forward(const Forward& args, const Context& context) {
  if (args.dtype == DType::kFloat32) return forward_as<float, float>(args, context);
  if (args.x_dtype == DType::kFloat32) return forward_as<double, float>(args, context);
  return forward_as<double, double>(args, context);
}

}  // namespace
}  // namespace odin
