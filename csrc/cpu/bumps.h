// Sums Matérn bumps over any number of rows, and never stores more than a tile of them.
//
// The lanes run over the centres. A tile's bumps are worked out into L1, and leave it as dot
// products with the heights.
#pragma once

#include "../bumps.h"
#include "dense.h"

namespace odin {
namespace {

class BumpTile {
 public:
  BumpTile(Arena& arena, const Bumps& args, Matrix<double> centres, const Dense<double>& heights)
      : args_(args),
        centres_(centres),
        heights_(heights),
        bumps_(take_tile<double>(arena, kRowBlock, args.count)),
        sums_(take_tile<double>(arena, kRowBlock, args.outputs)) {}

  void run(Index begin, Index end) const {
    for (Index first = begin; first < end; first += kRowBlock) {
      const Index rows = lesser(kRowBlock, end - first);
      double fades[kRowBlock];
      for (Index r = 0; r < rows; ++r) {
        square_distances(bumps_[r], args_.x + (first + r) * args_.row_stride);
        fades[r] = fade(to_bumps(bumps_[r]));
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
  using V = Vector<double>;

  void square_distances(double* squares, const double* x) const {
    const Index count = args_.count;
    for (Index c = 0; c < count; c += kLanes<double>) store(squares + c, V{});
    for (Index i = 0; i < args_.inputs; ++i) {
      const V point = clamped<double>(V{} + x[i] * args_.scales[i], args_.limit);
      const double* centres = centres_[i];
      for (Index c = 0; c < count; c += kLanes<double>) {
        const V apart = point - load(centres + c);
        store(squares + c, load(squares + c) + apart * apart);
      }
    }
  }

  // In place. Returns the least distance.
  double to_bumps(double* values) const {
    const Index count = args_.count;
    V least = V{} + args_.reach;
    for (Index c = 0; c < count; c += kLanes<double>) {
      const V apart = square_root<double>(load(values + c));
      least = apart < least ? apart : least;
      store(values + c, (1 + apart) * saturating_exp<double>(-apart));
    }
    double nearest = least[0];
    for (int lane = 1; lane < kLanes<double>; ++lane) {
      nearest = least[lane] < nearest ? least[lane] : nearest;
    }
    return nearest;
  }

  double fade(double nearest) const {
    const double share = nearest / args_.reach, root = 1 - share * share * (share * share);
    return root * root;
  }

  const Bumps& args_;
  Matrix<double> centres_;
  Dense<double> heights_;
  Matrix<double> bumps_, sums_;
};

Index bumps(const Bumps& args, const Context& context) {
  constexpr Index kWorkOfABump = 32;
  const Partition rows(args.rows, args.count * (kWorkOfABump + args.inputs + args.outputs),
                       context);
  Arena arena(context.workspace);
  // Spare lanes repeat the last centre, with a height of 0.
  const Matrix<double> centres = take_tile<double>(arena, args.inputs, args.count);
  for (Index c = 0; centres.data && c < round_up(args.count, kLanes<double>); ++c) {
    const double* centre = args.centres + lesser(c, args.count - 1) * args.inputs;
    for (Index i = 0; i < args.inputs; ++i) centres[i][c] = centre[i];
  }
  const Parameter weight{const_cast<double*>(args.heights), nullptr, nullptr};
  const Dense<double> heights(arena, {args.count, args.outputs, Activation::kNone, weight, {}},
                              kByOutput);
  const auto tiles = take_each<BumpTile>(
      arena, rows.parts(), [&](Index) { return BumpTile(arena, args, centres, heights); });
  if (arena.only_measuring()) return arena.bytes();

  rows.run([&](Index part, Index begin, Index end) { tiles[part].run(begin, end); });
  return arena.bytes();
}

}  // namespace
}  // namespace odin
