// Runs a program's commands in native code. python/berth/_runtime/devices/cpu.py lays them out.

#include "ThreadPool.h"

#include <chrono>
#include <cstring>

namespace berth {
namespace {

// Python handles Ctrl-C only between native calls, so a long run returns to it this often.
constexpr std::chrono::milliseconds timeSlice{200};

struct Operand {
  int64_t base; // its number among the run's addresses
  int64_t offset;
};

/// Calls an entry or, if it has none, jumps: always, or if the byte at its one operand is zero.
struct Step {
  Entry entry;
  int64_t tasks;
  int64_t firstOperand;
  int64_t operandCount;
  int64_t scratchOffset; // in the arena; negative if there is none
  int64_t jumpTo;
};

/// The addresses follow it: the arena, the extra scratch, then whatever else operands refer to.
struct Run {
  const Step *steps;
  const Operand *operands;
  int64_t begin;
  int64_t end;
  int64_t threads;
  int64_t scratchStride;
  ThreadPool *pool;
};

char *address(const char *addresses, int64_t number) {
  char *result;
  std::memcpy(&result, addresses + number * sizeof result, sizeof result);
  return result;
}

/// Returns the step to go on from, which is `run.end` unless the time slice is over.
int64_t execute(const Run &run, const char *addresses) {
  char *arena = address(addresses, 0), *extraScratch = address(addresses, 1);
  std::vector<void *> pointers;
  ThreadPool::Loan loan;
  const auto deadline = std::chrono::steady_clock::now() + timeSlice;
  int64_t next = run.begin;
  while (next < run.end) {
    const Step &step = run.steps[next++];
    pointers.resize(step.operandCount);
    for (int64_t number = 0; number < step.operandCount; ++number) {
      const Operand &operand = run.operands[step.firstOperand + number];
      pointers[number] = address(addresses, operand.base) + operand.offset;
    }
    if (!step.entry) {
      if (pointers.empty() || *static_cast<char *>(pointers[0]) == 0)
        next = step.jumpTo;
      continue;
    }
    char *scratch = step.scratchOffset < 0 ? nullptr : arena + step.scratchOffset;
    const Job job{step.entry, pointers.data(), step.tasks, scratch, extraScratch, run.scratchStride};
    const bool parallel = job.tasks > 1 && run.threads > 1;
    if (parallel && !loan.team)
      loan = run.pool->borrow(run.threads - 1);
    if (parallel && loan.team) {
      loan.team->run(job, 1 + loan.workers);
    } else if (job.tasks > 0) {
      job.resetScratch(1);
      job.entry(job.operands, 0, job.tasks, job.scratch);
    }
    if (std::chrono::steady_clock::now() > deadline)
      break;
  }
  if (loan.team)
    run.pool->giveBack(std::move(loan));
  return next;
}

} // namespace
} // namespace berth

extern "C" {

berth::ThreadPool *berth_create_pool(int64_t threads) { return new berth::ThreadPool(threads); }

void berth_destroy_pool(berth::ThreadPool *pool) { delete pool; }

/// Takes one block of bytes, because each further argument costs ctypes as much as a small kernel.
int64_t berth_run(const char *request) {
  berth::Run run;
  std::memcpy(&run, request, sizeof run);
  return berth::execute(run, request + sizeof run);
}
}
