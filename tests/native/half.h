// A 16-bit float written from the definition, independent of the kernels' bit tricks.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

template <int kExponentBits>
struct Half {
  static constexpr int kFraction = 15 - kExponentBits;
  static constexpr int kLeastExponent = 2 - (1 << (kExponentBits - 1));
  static constexpr int kInfinity = ((1 << kExponentBits) - 1) << kFraction;

  Half() = default;
  Half(float value) {
    const double size = std::fabs(value);
    int magnitude = std::isnan(value) ? 0x7fff : kInfinity;
    if (std::isfinite(value)) {
      const int exponent = size == 0 ? kLeastExponent : std::max(std::ilogb(size), kLeastExponent);
      const int steps = int(std::nearbyint(std::ldexp(size, kFraction - exponent)));
      magnitude = std::min(((exponent - kLeastExponent) << kFraction) + steps, kInfinity);
    }
    bits = std::uint16_t(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }

  operator float() const {
    const int magnitude = bits & 0x7fff, binade = std::max((magnitude >> kFraction) - 1, 0);
    float size = std::ldexp(magnitude - (binade << kFraction), binade + kLeastExponent - kFraction);
    if (magnitude >= kInfinity) size = magnitude == kInfinity ? INFINITY : NAN;
    return bits & 0x8000 ? -size : size;
  }

  std::uint16_t bits;
};
