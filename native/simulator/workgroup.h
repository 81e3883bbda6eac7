// Runs workgroups on one host thread, with a fiber for each GPU thread that has to wait.
#pragma once

#include "checks.h"
#include "fiber.h"
#include "launch.h"
#include "matrix.h"

#include <memory>
#include <optional>
#include <vector>

namespace berth {

enum class Stop : uint32_t { Finished, Barrier, WaveBarrier, Exchange, Matrix };

class Workgroup {
public:
  // Throws a Fault.
  void run(const Launch &launch, uint64_t number);

  // The rest is for the kernel, and concerns the GPU thread that calls it.
  static Workgroup &current();
  // The thread's x, y and z, the workgroup's, and then the lane.
  uint32_t coordinate(uint32_t which) const;
  char *lds_base() { return lds.get(); }
  // Returns once the wave, or for a barrier the workgroup, has stopped at the call site `site`.
  void wait(Stop stop, uint32_t site);
  uint32_t exchange(uint32_t site, uint32_t value, uint32_t source_lane);
  void multiply(uint32_t site, const MatrixLayout &layout, float *elements);
  void check_global(const char *address, uint64_t nbytes, uint32_t alignment, Access access);
  void check_lds(uint32_t offset, uint64_t nbytes, uint32_t alignment, Access access);

private:
  struct Thread {
    Fiber fiber = nullptr;
    const Stack *stack = nullptr;
    Stop stop = Stop::Finished;
    uint32_t site = 0;
  };

  static void thread_main();
  void begin(const Launch &launch, uint64_t number);
  Fiber prepare(uint32_t thread);
  void run_wave(uint32_t first);
  void require_same_stop(uint32_t thread, uint32_t other) const;
  template <typename Check> void guard(Check check);

  const Launch *launch = nullptr;
  uint32_t position[3] = {};
  std::vector<Thread> threads;
  uint32_t running = 0, wave_first = 0, wave_end = 0;
  Fiber scheduler = nullptr;
  std::optional<Fault> fault;

  std::vector<std::unique_ptr<Stack>> stacks;
  size_t stacks_taken = 0;

  // The operands of the wave operation at which the wave is stopping.
  uint32_t offered[kMaxWaveSize] = {}, exchanged[kMaxWaveSize] = {};
  float *matrix_elements[kMaxWaveSize] = {};
  const MatrixLayout *matrix_layout = nullptr;

  // The slack takes a vector access that starts in the last bytes.
  std::unique_ptr<char[], void (*)(char *)> lds{
      new (std::align_val_t(256)) char[kLdsBytes + 4096],
      [](char *memory) { operator delete[](memory, std::align_val_t(256)); }};
  LdsChecker lds_checker;
};

} // namespace berth
