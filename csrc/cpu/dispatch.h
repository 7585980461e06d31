// Which builds of backend.cpp this processor can run. Include it only from code that is compiled
// for the baseline instruction set.
#pragma once

#include <vector>

#include "../kernels.h"

namespace odin {

namespace avx512 {
extern const Backend kBackend;
}
namespace avx2 {
extern const Backend kBackend;
}
namespace portable {
extern const Backend kBackend;
}

// Fastest first. The compiler's check also asks whether the operating system saves the registers.
inline std::vector<const Backend*> cpu_backends() {
  std::vector<const Backend*> backends;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
      backends.push_back(&avx512::kBackend);
    }
    backends.push_back(&avx2::kBackend);
  }
#endif
  backends.push_back(&portable::kBackend);
  return backends;
}

}  // namespace odin
