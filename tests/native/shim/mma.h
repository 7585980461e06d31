// mma.sync on TF32, m16n8k8. Part of cuda_runtime.h.
//
// It follows Fasi, Higham, Mikaitis and Pranesh (2021), "Numerical behavior of NVIDIA tensor
// cores": inputs are cut to 11 bits, products are exact, and each block of four is aligned to its
// largest term and summed, always rounding towards zero. Real cards keep a guard bit or two in that
// alignment. This keeps none.
#pragma once

#define ODIN_HAS_MMA

namespace shim {

UNWATCHED inline double cut_to(double value, int exponent) {
  return std::ldexp(std::trunc(std::ldexp(value, 23 - exponent)), exponent - 23);
}

UNWATCHED inline float sum_towards_zero(const double (&terms)[5]) {
  double largest = 0, sum = 0;
  for (double term : terms) largest = std::fmax(largest, std::fabs(term)), sum += term;
  if (largest == 0 || !std::isfinite(sum)) return float(sum);
  sum = 0;
  for (double term : terms) sum += cut_to(term, std::ilogb(largest));
  return float(sum == 0 ? 0 : cut_to(sum, std::ilogb(sum)));
}

}  // namespace shim

// The fragments are the kernel's own memory, so AddressSanitizer watches this one.
__attribute__((no_sanitize_thread)) inline void mma(float (&c)[4], const unsigned (&a)[4],
                                                    const unsigned (&b)[2]) {
  if (shim::is_turing) std::abort();
  shim::Warp& warp = shim::block->warps[threadIdx.x / 32];
  const auto lanes = warp.fragments[shim::self().meetings++ % 2];
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  for (int i = 0; i < 6; ++i)
    lanes[lane][i] = __uint_as_float((i < 4 ? a[i] : b[i - 4]) & ~0x1fffu);
  warp.barrier.wait();
  for (int i = 0; i < 4; ++i) {
    const int column = 2 * t + i % 2;
    for (int half = 0; half < 2; ++half) {
      double terms[5] = {c[i]};
      for (int p = 0; p < 4; ++p) {
        terms[p + 1] = double(lanes[4 * g + p][i / 2 + 2 * half]) * lanes[4 * column + p][4 + half];
      }
      c[i] = shim::sum_towards_zero(terms);
    }
  }
}
