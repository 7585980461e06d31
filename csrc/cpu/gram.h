// The Gram matrix of many rows, for half the operations of a general product. Threads take rows of
// their own, and widen them to double a tile at a time, so there is no float64 copy of the data.
#pragma once

#include "../gram.h"
#include "dense.h"

namespace odin {
namespace {

template <class Data>
Index gram_as(const Gram& args, const Context& context) {
  const Index n = args.channels;
  const Partition rows(args.rows, n * n / 2, context);
  Arena arena(context.workspace);
  const double* offset = take_row<double>(arena, args.offset, n).data;
  GramSum* sums =
      take_each<GramSum>(arena, rows.parts(), [&](Index) { return GramSum(arena, n + 1); });
  if (arena.only_measuring()) return arena.bytes();

  const Index step = args.channel_stride;
  const double scale = args.scale;
  rows.run([&](Index part, Index begin, Index end) {
    sums[part].clear();
    sums[part].add_rows(end - begin, [=](Index row, double* to) {
      const Data* from = static_cast<const Data*>(args.x) + (begin + row) * args.row_stride;
      Index c = 0;
      for (; step == 1 && c + kLanes<double> <= n; c += kLanes<double>) {
        store(to + c, (load_as<double>(from + c, Whole{}) - load(offset + c)) * scale);
      }
      for (; c < n; ++c) to[c] = (from[c * step] - offset[c]) * scale;
      to[n] = 1;
    });
  });
  for (Index part = 1; part < rows.parts(); ++part) sums[0].merge(sums[part]);
  sums[0].write(args.out);
  return arena.bytes();
}

Index gram(const Gram& args, const Context& context) {
  return (args.dtype == DType::kFloat32 ? gram_as<float> : gram_as<double>)(args, context);
}

}  // namespace
}  // namespace odin
