// Asynchronous copies that land as late as CUDA allows, so a missing wait reads poison.
#pragma once

#include <cstdint>

#include "cuda_runtime.h"

inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes) {
  const bool aligned = (std::uintptr_t(to) | std::uintptr_t(from)) % bytes == 0;
  if (!aligned || (bytes != 4 && bytes != 8 && bytes != 16)) std::abort();
  std::memset(to, 0xff, bytes);
  shim::self().uncommitted.push_back({to, from, bytes});
}

inline void __pipeline_commit() {
  shim::self().in_flight.emplace_back().swap(shim::self().uncommitted);
}

inline void __pipeline_wait_prior(std::size_t groups) {
  for (; shim::self().in_flight.size() > groups; shim::self().in_flight.pop_front()) {
    for (const shim::Copy& copy : shim::self().in_flight.front())
      std::memcpy(copy.to, copy.from, copy.bytes);
  }
}
