// The paper's definitions as plain loops in double: one decoding a prefix, and the chain rule.
#pragma once

#include <vector>

#include "kernels.h"

namespace oracle {

using odin::Index;
using Values = std::vector<double>;

struct Model {
  Index rows, n, k;
  Values z, weight, bias;

  Values decodings() const {
    Values out(k * rows * n);
    for (Index at = 0; at < Index(out.size()); ++at) {
      const Index j = at / (rows * n), r = at / n % rows, c = at % n;
      out[at] = bias[c];
      for (Index i = 0; i <= j; ++i) out[at] += z[r * k + i] * weight[c * k + i];
    }
    return out;
  }

  Values gram() const {
    Values out(k * k);
    for (Index r = 0; r < rows; ++r) {
      for (Index at = 0; at < k * k; ++at) out[at] += z[r * k + at / k] * z[r * k + at % k];
    }
    return out;
  }

  double orth_loss() const {
    const Values s = gram();
    double sum = 0;
    for (Index at = 0; at < k * k; ++at) sum += at / k < at % k ? s[at] * s[at] : 0;
    return sum;
  }

  // The gradients, in the shape of a Model, given those of the three results above.
  Model backward(const Values& grad_decodings, const Values& grad_gram, double grad_orth) const {
    Model grad{rows, n, k, Values(z.size()), Values(weight.size()), Values(n)};
    for (Index at = 0; at < Index(grad_decodings.size()); ++at) {
      const Index j = at / (rows * n), r = at / n % rows, c = at % n;
      grad.bias[c] += grad_decodings[at];
      for (Index i = 0; i <= j; ++i) {
        grad.z[r * k + i] += grad_decodings[at] * weight[c * k + i];
        grad.weight[c * k + i] += grad_decodings[at] * z[r * k + i];
      }
    }
    const Values s = gram();
    for (Index at = 0; at < k * k; ++at) {
      const Index i = at / k, l = at % k;
      const double upstream = grad_gram[at] + (i < l ? 2 * grad_orth * s[at] : 0);
      for (Index r = 0; r < rows; ++r) {
        grad.z[r * k + i] += upstream * z[r * k + l];
        grad.z[r * k + l] += upstream * z[r * k + i];
      }
    }
    return grad;
  }
};

// a (rows x depth) times b (depth x columns), or with a given as its transpose.
inline Values product(const Values& a, const Values& b, Index rows, Index depth, Index columns,
                      bool transposed = false) {
  Values out(rows * columns);
  for (Index at = 0; at < rows * columns; ++at) {
    const Index r = at / columns, c = at % columns;
    for (Index p = 0; p < depth; ++p) {
      out[at] += a[transposed ? p * rows + r : r * depth + p] * b[p * columns + c];
    }
  }
  return out;
}

inline Values residual(Values x, const Values& z, const Values& weight, Index rows, Index n,
                       Index k) {
  for (Index at = 0; at < rows * n; ++at) {
    for (Index i = 0; i < k; ++i) x[at] -= z[at / n * k + i] * weight[at % n * k + i];
  }
  return x;
}

}  // namespace oracle
