// The processor's float32 multiply-add ceiling: independent chains that never touch memory.
#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
typedef float Vector __attribute__((vector_size(kBytes)));
constexpr int kChains = 12;
#ifdef __aarch64__
#define IN_REGISTER "+w"
#else
#define IN_REGISTER "+v"
#endif

// Returns the operations done.
extern "C" double multiply_add(long steps, float factor, int threads) {
#pragma omp parallel num_threads(threads)
  {
    Vector chains[kChains];
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) chains[i] = Vector{} + factor * i;
    const Vector scale = Vector{} + factor;
    for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (int i = 0; i < kChains; ++i) {
        chains[i] = chains[i] * scale + scale;
        asm volatile("" : IN_REGISTER(chains[i]));  // or the compiler finds a way to skip the work
      }
    }
  }
  return 2.0 * steps * kChains * (kBytes / 4) * threads;
}
