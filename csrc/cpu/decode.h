// All k decodings as a running sum of rank-one terms: one multiply-add for each element written,
// so memory sets the pace.
//
// A patch of the running sum stays in L1. Each visit carries it through four latents in
// registers and writes four long runs of output: writing all k planes at once would fight for
// cache sets and TLB entries.
#pragma once

#include "../algebra.h"
#include "sums.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace odin {
namespace {

// An output this large is fresh from the operating system on every call, and faulting it in 4 KB
// at a time costs more than filling it. Only a hint: nothing depends on its success.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#ifdef MADV_HUGEPAGE
  constexpr Index kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const Index skip = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  madvise(static_cast<char*>(data) + skip, (bytes - skip) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

template <class Data>
class Decoder {
  using Real = RealOf<Data>;

 public:
  Decoder(Arena& arena, const Decode& args, Matrix<Real> decoder, Matrix<Real> bias)
      : gram(arena, args.latents),
        args_(args),
        patch_width_(lesser(args.channels, kPatch)),
        patch_rows_(kPatch / round_up(patch_width_, kStrip<Real>)),
        decoder_(decoder),
        bias_(bias),
        running_(take_matrix<Real>(arena, patch_rows_, patch_width_)) {}

  void run(Index begin, Index end) {
    const Index k = args_.latents;
    gram.clear();
    gram.add(static_cast<const Real*>(args_.z) + begin * k, k, end - begin);
    for (Index first = begin; first < end; first += patch_rows_) {
      for (Index column = 0; column < args_.channels; column += patch_width_) {
        for_blocks<4>(k, [&](auto count, Index latent) {
          for (Index row = first; row < lesser(first + patch_rows_, end); ++row) {
            args_.relu ? extend<count, true>(running_[row - first], row, column, latent)
                       : extend<count, false>(running_[row - first], row, column, latent);
          }
        });
      }
    }
  }

  GramSum gram;

 private:
  static constexpr Index kPatch = 16384 / sizeof(Real);

  // Adds kCount latents to one row of the patch, writing a decoding after each.
  template <int kCount, bool kRelu>
  void extend(Real* running, Index row, Index column, Index latent) const {
    const Index n = args_.channels, plane = args_.rows * n;
    const Real* start = latent == 0 ? bias_.data + column : running;
    const Matrix<Real> decoder = decoder_.at(latent, column);
    Data* out = static_cast<Data*>(args_.decodings) + latent * plane + row * n + column;
    Real z[kCount];
    __builtin_memcpy(z, static_cast<const Real*>(args_.z) + row * args_.latents + latent, sizeof z);
    const auto step = [&](Index c, auto part) __attribute__((always_inline)) {
      Vector<Real> sum = load(start + c);
      ODIN_UNROLL for (int j = 0; j < kCount; ++j) {
        sum += z[j] * load(decoder[j] + c);
        store(out + j * plane + c, kRelu ? (sum < 0 ? 0 : sum) : sum, part);  // keeps NaN
      }
      store(running + c, sum);
    };
    for_vectors<Real>(lesser(patch_width_, n - column), step);
  }

  const Decode& args_;
  Index patch_width_, patch_rows_;
  Matrix<Real> decoder_, bias_, running_;
};

Index decode(const Decode& args, const Context& context) {
  return with_dtype(args.dtype, [&](auto data) {
    using Data = decltype(data);
    using Real = RealOf<Data>;
    const Index n = args.channels, k = args.latents;
    const Partition rows(args.rows, n * k, context);
    Arena arena(context.workspace);
    const auto decoder = take_matrix<Real>(arena, k, n);
    const auto bias = take_matrix<Real>(arena, 1, n);
    const auto parts = take_each<Decoder<Data>>(
        arena, rows.parts(), [&](Index) { return Decoder<Data>(arena, args, decoder, bias); });
    if (arena.only_measuring()) return arena.bytes();

    prefer_huge_pages(args.decodings, k * args.rows * n * sizeof(Data));
    pack_transposed(decoder, static_cast<const Real*>(args.weight), n, k);
    pack_row(bias, args.bias, n);
    rows.run([&](Index part, Index begin, Index end) { parts[part].run(begin, end); });

    GramSum& gram = parts[0].gram;
    for (Index part = 1; part < rows.parts(); ++part) gram.merge(parts[part].gram);
    gram.write(static_cast<Real*>(args.gram));
    double orth_loss = 0;
    for (Index i = 0; i < k; ++i) orth_loss += squares_above_diagonal(gram.upper_row(i), i, k);
    *static_cast<Real*>(args.orth_loss) = Real(orth_loss);
    return arena.bytes();
  });
}

}  // namespace
}  // namespace odin
