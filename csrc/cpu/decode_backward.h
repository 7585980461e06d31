// The backward pass of the decodings: a running sum U of the upstream planes, last to first, read
// once. At latent j, grad_z[:, j] = U w_j and grad_weight[:, j] = U' z_j; the final U gives the
// bias. U stays in L1, and four rows share each load of the weights and of their gradient.
#pragma once

#include "../algebra.h"
#include "sums.h"

namespace odin {
namespace {

template <class Data>
class Undecoder {
  using Real = RealOf<Data>;

 public:
  Undecoder(Arena& arena, const DecodeBackward& args, Matrix<Real> decoder, Matrix<Real> pullback)
      : grad_decoder(arena, args.latents + 1, args.channels),
        args_(args),
        patch_width_(lesser(args.channels, kPatch / kBlockRows)),
        patch_rows_(kPatch / kBlockRows / round_up(patch_width_, kStrip<Real>) * kBlockRows),
        decoder_(decoder),
        pullback_(pullback),
        running_(take_matrix<Real>(arena, patch_rows_, patch_width_)),
        grad_z_(take_matrix<Real>(arena, patch_rows_, args.latents)) {}

  void run(Index begin, Index end) {
    const Index k = args_.latents;
    grad_decoder.clear();
    for (Index first = begin; first < end; first += patch_rows_) {
      const Index rows = lesser(patch_rows_, end - first);
      grad_z_.clear(rows);
      if (args_.grad_gram || args_.grad_orth_loss) {
        add_product(grad_z_, {z_row(first), k, 1}, pullback_, rows, k, k);
      }
      for (Index column = 0; column < args_.channels; column += patch_width_) {
        run_patch(first, rows, column, lesser(patch_width_, args_.channels - column));
      }
      for (Index r = 0; r < rows; ++r) {
        Real* to = static_cast<Real*>(args_.grad_z) + (first + r) * k;
        __builtin_memcpy(to, grad_z_[r], k * sizeof(Real));
      }
      grad_decoder.count_rows(rows);
    }
    grad_decoder.fold();
  }

  RunningSum<Real> grad_decoder;  // grad_weight', then grad_bias

 private:
  static constexpr int kBlockRows = 4;
  static constexpr Index kPatch = 8192 / sizeof(Real);

  const Real* z_row(Index row) const {
    return static_cast<const Real*>(args_.z) + row * args_.latents;
  }

  void run_patch(Index first, Index rows, Index column, Index width) {
    running_.clear(rows);
    for (Index latent = args_.latents - 1; latent >= 0; --latent) {
      for_blocks<kBlockRows>(rows, [&](auto count, Index r) {
        args_.activations ? absorb<count, true>(first + r, r, column, width, latent)
                          : absorb<count, false>(first + r, r, column, width, latent);
      });
    }
    if (!args_.grad_bias) return;
    Real* grad_bias = grad_decoder.recent[args_.latents] + column;
    for (Index r = 0; r < rows; ++r) {
      for (Index c = 0; c < width; c += kLanes<Real>) {
        store(grad_bias + c, load(grad_bias + c) + load(running_[r] + c));
      }
    }
  }

  // Adds one upstream plane to kRows rows of U, and takes that latent's gradients from them.
  template <int kRows, bool kRelu>
  void absorb(Index row, Index patch_row, Index column, Index width, Index latent) {
    const Index n = args_.channels, upstream_stride = args_.row_stride;
    const Data* upstream = static_cast<const Data*>(args_.grad_decodings) +
                           latent * args_.plane_stride + row * upstream_stride + column;
    const Data* activations = static_cast<const Data*>(args_.activations);
    if (kRelu) activations += (latent * args_.rows + row) * n + column;
    const Matrix<Real> running = running_.at(patch_row, 0);
    const Real* weight = decoder_[latent] + column;
    Real* grad_weight = grad_decoder.recent[latent] + column;

    Real z[kRows];
    ODIN_UNROLL for (int r = 0; r < kRows; ++r) z[r] = z_row(row + r)[latent];
    Vector<Real> dots[kRows] = {};
    for_vectors<Real>(width, [&](Index c, auto part) __attribute__((always_inline)) {
      const Vector<Real> w = load(weight + c);
      Vector<Real> grad_w = load(grad_weight + c);
      ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
        Vector<Real> u = load(upstream + r * upstream_stride + c, part);
        if (kRelu) u = load(activations + r * n + c, part) <= 0 ? 0 : u;
        u += load(running[r] + c);
        store(running[r] + c, u);
        dots[r] += u * w;
        grad_w += z[r] * u;
      }
      store(grad_weight + c, grad_w);
    });
    ODIN_UNROLL for (int r = 0; r < kRows; ++r) {
      grad_z_[patch_row + r][latent] += sum_lanes<Real>(dots[r]);
    }
  }

  const DecodeBackward& args_;
  Index patch_width_, patch_rows_;
  Matrix<Real> decoder_, pullback_, running_, grad_z_;
};

Index decode_backward(const DecodeBackward& args, const Context& context) {
  return with_dtype(args.dtype, [&](auto data) {
    using Data = decltype(data);
    using Real = RealOf<Data>;
    const Index n = args.channels, k = args.latents;
    const Partition rows(args.rows, n * k, context);
    Arena arena(context.workspace);
    const auto decoder = take_matrix<Real>(arena, k, n);
    const auto pullback = take_matrix<Real>(arena, k, k);
    const auto parts = take_each<Undecoder<Data>>(arena, rows.parts(), [&](Index) {
      return Undecoder<Data>(arena, args, decoder, pullback);
    });
    if (arena.only_measuring()) return arena.bytes();

    pack_transposed(decoder, static_cast<const Real*>(args.weight), n, k);
    pullback.clear(k);
    for (Index l = 0; l < k; ++l) {
      for (Index i = 0; i < k; ++i) pullback[l][i] = gram_pullback<Real>(args, l, i);
    }
    rows.run([&](Index part, Index begin, Index end) { parts[part].run(begin, end); });

    RunningSum<Real>& sum = parts[0].grad_decoder;
    for (Index part = 1; part < rows.parts(); ++part) sum.merge(parts[part].grad_decoder);
    for (Index c = 0; c < n; ++c) {
      Real* row = static_cast<Real*>(args.grad_weight) + c * k;
      for (Index i = 0; i < k; ++i) row[i] = Real(sum.total[i][c]);
      if (args.grad_bias) static_cast<Real*>(args.grad_bias)[c] = Real(sum.total[k][c]);
    }
    return arena.bytes();
  });
}

}  // namespace
}  // namespace odin
