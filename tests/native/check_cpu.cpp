// Checks the one build of csrc/cpu/backend.cpp that it is linked with.
#include "harness.h"

namespace odin::tested {
extern const Backend kBackend;
}

int main(int argc, char** argv) {
  return harness::run_cases({&odin::tested::kBackend, harness::host_memory, [] {}, [](int) {}},
                            argc, argv);
}
