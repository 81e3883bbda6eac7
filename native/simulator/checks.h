// The checks that `check_memory` makes of every access. Each throws a Fault.
#pragma once

#include "launch.h"

#include <vector>

namespace berth {

void check_alignment(uintptr_t address, uint64_t nbytes, uint32_t alignment, Access access);
void check_operands(const Launch &launch, const char *address, uint64_t nbytes, Access access);

// Finds overruns of LDS arrays, and races: two threads touch a byte, one of them writes it, and
// nothing orders them. A barrier orders all threads, and a wave operation those of one wave.
//
// It relies on the order in which a workgroup runs: between two barriers wave after wave, and
// between two wave operations lane after lane.
class LdsChecker {
public:
  void begin_workgroup(const Launch &launch, const char *lds);
  void pass_barrier() { barrier_time = ++time; }
  void pass_wave_operation() { ++time; }
  void check(uint32_t thread, uint32_t offset, uint64_t nbytes, Access access);
  // Threads may all write one value to one place. That is known only once the write is done, so
  // this must be called before the writer's next access, and before another thread runs.
  void settle() {
    if (!overwritten.empty())
      compare_overwritten();
  }

private:
  struct Touch {
    uint64_t time : 48, thread : 16;
  };
  // Of each kind of access to a byte, the one that is most likely to race with later ones.
  struct History {
    Touch last[3];
  };
  struct Overwritten {
    uint32_t offset, thread;
    char value;
  };

  bool races(Touch earlier, uint32_t thread) const;
  void check_bounds(uint32_t offset, uint64_t nbytes, Access access) const;
  void compare_overwritten();

  const Launch *launch = nullptr;
  const char *lds = nullptr;
  uint64_t time = 0, barrier_time = 0;
  std::vector<History> histories;
  std::vector<Overwritten> overwritten;
};

} // namespace berth
