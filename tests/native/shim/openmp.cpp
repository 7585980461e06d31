// As much of libgomp as the kernels use, in threads and barriers that ThreadSanitizer can see.
#include <pthread.h>

#include <cstdlib>
#include <thread>
#include <vector>

namespace {
thread_local int member = 0;
int team = 1;
pthread_barrier_t barrier;
const bool kIsBroken = std::getenv("NO_BARRIERS");  // to show that a race would be found
}  // namespace

extern "C" {
int omp_get_thread_num() { return member; }
int omp_get_num_threads() { return team; }

void GOMP_barrier() {
  if (!kIsBroken) pthread_barrier_wait(&barrier);
}

void GOMP_parallel(void (*body)(void*), void* data, unsigned size, unsigned) {
  pthread_barrier_init(&barrier, nullptr, team = size);
  std::vector<std::thread> threads;
  for (int i = 0; i < team; ++i) threads.emplace_back([=] { member = i, body(data); });
  for (std::thread& thread : threads) thread.join();
  pthread_barrier_destroy(&barrier);
}
}
