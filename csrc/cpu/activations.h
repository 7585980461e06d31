// The activations and their slopes, a vector at a time. NaN stays NaN in all of them.
#pragma once

#include "../networks.h"
#include "vector.h"

namespace odin {
namespace {

template <class Real>
ODIN_INLINE Vector<Real> clamped(Vector<Real> value, Real reach) {
  value = value > reach ? reach : value;
  return value < -reach ? -reach : value;
}

constexpr double inverse_factorial(int n) { return n < 2 ? 1.0 : inverse_factorial(n - 1) / n; }

// 1 / kTerm! + x (1 / (kTerm + 1)! + ...), up to kLast.
template <int kTerm, int kLast, class Real>
ODIN_INLINE Vector<Real> exp_series(Vector<Real> x) {
  constexpr Real kCoefficient = inverse_factorial(kTerm);
  if constexpr (kTerm == kLast) {
    return Vector<Real>{} + kCoefficient;
  } else {
    return kCoefficient + x * exp_series<kTerm + 1, kLast, Real>(x);
  }
}

// exp(x) = 2^n exp(x - n ln 2), to about two units in the last place. It saturates short of the
// type's range, where a logistic is 0 or 1 all the same.
template <class Real>
ODIN_INLINE Vector<Real> saturating_exp(Vector<Real> x) {
  constexpr bool kWide = sizeof(Real) == 8;
  using Word = Vector<std::conditional_t<kWide, std::uint64_t, std::uint32_t>>;
  constexpr int kMantissa = kWide ? 52 : 23, kBias = kWide ? 1023 : 127;
  // Adding this rounds to an integer, and leaves 2^n's biased exponent in the low bits.
  constexpr Real kRounder = Real(3ull << (kMantissa - 1)) + kBias;
  // ln 2 in two parts, the first so short that its product with n is exact.
  constexpr Real kLn2High = 0.693359375, kLn2Low = -2.1219444005469058277e-4;
  x = clamped<Real>(x, kWide ? 600 : 60);
  const Vector<Real> shifted = x * Real(1.4426950408889634074) + kRounder, n = shifted - kRounder;
  const Vector<Real> power = Vector<Real>(Word(shifted) << kMantissa);
  return power * exp_series<0, kWide ? 12 : 6, Real>(x - n * kLn2High - n * kLn2Low);
}

template <class Real>
struct Activated {
  Vector<Real> value, slope;
};

template <Activation kKind, class Real>
ODIN_INLINE Activated<Real> activated(Vector<Real> x) {
  constexpr Vector<Real> kZero = {};
  if constexpr (kKind == Activation::kRelu) {
    return {x < 0 ? kZero : x, x > 0 ? kZero + 1 : kZero};
  } else if constexpr (kKind == Activation::kTanh) {
    const Vector<Real> value = 2 / (1 + saturating_exp<Real>(-2 * x)) - 1;
    return {value, 1 - value * value};
  } else {
    const Vector<Real> gate = 1 / (1 + saturating_exp<Real>(-x)), value = x * gate;
    if (kKind == Activation::kSigmoid) return {gate, gate * (1 - gate)};
    return {value, gate + value * (1 - gate)};
  }
}

// Calls body(kind as a constant), unless there is no activation.
template <class Body>
ODIN_INLINE void with_activation(Activation kind, Body body) {
  using A = Activation;
  if (kind == A::kSilu) body(std::integral_constant<A, A::kSilu>{});
  if (kind == A::kRelu) body(std::integral_constant<A, A::kRelu>{});
  if (kind == A::kTanh) body(std::integral_constant<A, A::kTanh>{});
  if (kind == A::kSigmoid) body(std::integral_constant<A, A::kSigmoid>{});
}

}  // namespace
}  // namespace odin
