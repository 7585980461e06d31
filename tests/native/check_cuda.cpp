// Checks the CUDA backend.
#include "card.h"
#include "cuda/backend.h"

int main(int argc, char** argv) try {
  return harness::run_cases(card(odin::cuda::backend_for(0)), argc, argv);
} catch (const std::exception& error) {
  std::printf("FAILED: %s\n", error.what());
  return 1;
}
