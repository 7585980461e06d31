// Checks the one build of csrc/cpu/backend.cpp that it is linked with.
#include "networks_harness.h"

namespace odin::tested {
extern const Backend kBackend;
}

int main(int argc, char** argv) {
  const harness::Machine machine{&odin::tested::kBackend, harness::host_memory, [] {}, [](int) {}};
  if (argc > 1 && std::string(argv[1]) == "networks") {
    return harness::run_network_cases(machine, argc - 1, argv + 1);
  }
  return harness::run_cases(machine, argc, argv);
}
