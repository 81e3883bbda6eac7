#include "Run.h"

#include "FloatMode.h"

#include <chrono>

namespace berth {
namespace {

// Python handles Ctrl-C only between native calls, so a long run returns to it this often.
constexpr std::chrono::milliseconds timeSlice{200};

char *address(const Run &run, char *const *tensors, const Operand &operand) {
  const Plan::Header &header = run.plan->header;
  const int64_t offset = run.sizes[operand.offset];
  switch (operand.space) {
  case Space::Input:
    return tensors[operand.index] + offset;
  case Space::Output:
    return tensors[header.inputs + operand.index] + offset;
  case Space::Weight:
    return tensors[header.inputs + run.plan->outputs.size() + operand.index] + offset;
  case Space::Arena:
    return run.arena + offset;
  case Space::Status:
    return run.status + offset;
  case Space::Sizes:
    break;
  }
  return reinterpret_cast<char *>(const_cast<int64_t *>(run.sizes + header.kernelSizes.first)) +
         offset;
}

/// Borrows workers when a job first has a use for them.
class Crew {
public:
  Crew(ThreadPool &pool, int threads) : pool(pool), threads(threads) {}
  ~Crew() {
    if (loan.team)
      pool.giveBack(std::move(loan));
  }

  void run(const Job &job) {
    const bool isParallel = job.tasks > 1 && threads > 1;
    if (isParallel && !loan.team)
      loan = pool.borrow(threads - 1);
    if (isParallel && loan.team) {
      loan.team->run(job, 1 + loan.workers);
    } else {
      job.resetScratch(1);
      job.entry(job.operands, 0, job.tasks, job.scratch);
    }
  }

private:
  ThreadPool &pool;
  const int threads;
  ThreadPool::Loan loan;
};

} // namespace

int64_t Run::execute(char *const *tensors, int64_t begin, int64_t end) const {
  const StandardFloatMode floatMode;
  const int64_t scratchStride = sizes[plan->header.threadScratchBytes];
  const auto deadline = std::chrono::steady_clock::now() + timeSlice;
  Crew crew(*pool, threads);
  std::vector<void *> pointers;
  int64_t next = begin;
  while (next < end) {
    const Step &step = plan->steps[next++];
    if (step.kind == Step::Kind::Jump || step.kind == Step::Kind::JumpIfZero) {
      if (step.kind == Step::Kind::Jump ||
          *address(*this, tensors, plan->operands[step.operands.first]) == 0)
        next = step.target;
      continue;
    }
    const Slot *grid = plan->entries[step.target].grid;
    if (sizes[grid[0]] <= 0 || sizes[grid[1]] <= 0 || sizes[grid[2]] <= 0)
      continue;
    pointers.clear();
    for (const Operand &operand : slice(plan->operands, step.operands))
      pointers.push_back(address(*this, tensors, operand));
    void *scratch = step.kind == Step::Kind::CallWithScratch ? pointers.back() : nullptr;
    crew.run({entries[step.target], pointers.data(), sizes[grid[0]], static_cast<char *>(scratch),
              extraScratch, scratchStride});
    if (std::chrono::steady_clock::now() > deadline)
      break;
  }
  return next;
}

} // namespace berth
