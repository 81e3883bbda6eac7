// Runs a plan's steps on the CPU.

#ifndef BERTH_RUN_H
#define BERTH_RUN_H

#include "Plan.h"
#include "ThreadPool.h"

namespace berth {

/// The memory of one of the plan's blocks. All is zero when a run starts.
struct LateBlock {
  char *address;
  int64_t capacity;
  int64_t used;   // by a box, whose bytes must move with it
  int64_t wanted; // if that is more than the capacity, the run waits for the caller to provide it
};

/// All that one run uses. python/berth/_runtime/devices/cpu.py packs the same words.
struct Run {
  const Entry *entries; // one for each of the plan's
  ThreadPool *pool;
  int64_t threads;
  const Plan *plan;
  int64_t *sizes; // from `Plan::bind`; a plan with later stages writes to them
  char *arena, *status;
  char *extraScratch; // for each thread after the first
  LateBlock *blocks;

  /// Runs the steps from `begin` to `end`. `tensors` has the inputs, the outputs, then the weights.
  /// Returns the step to go on from, which is `end` unless a block wants memory, or unless
  /// that took long: the caller may want to stop.
  int64_t execute(char *const *tensors, int64_t begin, int64_t end) const;
};

} // namespace berth

#endif
