#include "Run.h"

#include "FloatMode.h"

#include <algorithm>
#include <chrono>
#include <ctime>

namespace berth {
namespace {

// Python handles Ctrl-C only between native calls, so a long run returns to it this often.
constexpr std::chrono::milliseconds timeSlice{200};

/// It moves in ticks of some milliseconds, but costs far less than the smallest kernel.
std::chrono::nanoseconds coarseTime() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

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
  case Space::Block:
    return run.blocks[operand.index].address + offset;
  case Space::Sizes:
    break;
  }
  return reinterpret_cast<char *>(run.sizes + header.kernelSizes.first) + offset;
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

/// Does one step at a time, and keeps the number of the next.
class Interpreter {
public:
  Interpreter(const Run &run, char *const *tensors, int64_t next)
      : next(next), run(run), plan(*run.plan), sizes(run.sizes), tensors(tensors),
        crew(*run.pool, run.threads) {}

  /// Returns false, and stays at the step, if that needs memory.
  bool advance() {
    const Step &step = plan.steps[next];
    const int64_t here = next++;
    bool isDone = true;
    switch (step.kind) {
    case Step::Kind::Call:
    case Step::Kind::CallWithScratch:
      call(step);
      break;
    case Step::Kind::Jump:
    case Step::Kind::JumpIfZero:
      if (step.kind == Step::Kind::Jump || *operand(step) == 0)
        next = step.target;
      break;
    case Step::Kind::Measure:
      measure(step);
      break;
    case Step::Kind::Reserve:
      isDone = reserve(step.target);
      break;
    case Step::Kind::BeginLoop:
      beginLoop(plan.loops[step.target]);
      break;
    case Step::Kind::NextTrip:
      nextTrip(plan.loops[step.target], step.operands.count == 0 || *operand(step) != 0);
      break;
    case Step::Kind::Put:
      isDone = put(plan.transfers[step.target], operand(step));
      break;
    case Step::Kind::Take:
      take(plan.transfers[step.target], operand(step));
      break;
    }
    next = isDone ? next : here;
    return isDone;
  }

  int64_t next;

private:
  char *operand(const Step &step, int64_t number = 0) const {
    return address(run, tensors, plan.operands[step.operands.first + number]);
  }

  void call(const Step &step) {
    const Slot *grid = plan.entries[step.target].grid;
    if (sizes[grid[0]] <= 0 || sizes[grid[1]] <= 0 || sizes[grid[2]] <= 0)
      return;
    pointers.clear();
    for (const Operand &operand : slice(plan.operands, step.operands))
      pointers.push_back(address(run, tensors, operand));
    char *scratch = nullptr, *extra = run.extraScratch;
    Slot stride = plan.header.threadScratchBytes;
    if (step.kind == Step::Kind::CallWithScratch) {
      scratch = static_cast<char *>(pointers.back());
      const Operand &own = plan.operands[step.operands.first + step.operands.count - 1];
      if (own.space == Space::Block) {
        extra = run.blocks[own.index].address + sizes[plan.blocks[own.index].nbytes];
        stride = plan.blocks[own.index].threadScratchBytes;
      }
    }
    crew.run(
        {run.entries[step.target], pointers.data(), sizes[grid[0]], scratch, extra, sizes[stride]});
  }

  void measure(const Step &step) {
    int64_t *dims = sizes + plan.stages[step.target].dims.first;
    for (int64_t number = 0; number < step.operands.count; ++number)
      std::memcpy(dims + number, operand(step, number), sizeof *dims);
    plan.enter(step.target, sizes);
  }

  bool reserve(int64_t number) {
    const auto [nbytes, threadScratchBytes] = plan.blocks[number];
    int64_t wanted;
    if (__builtin_mul_overflow(sizes[threadScratchBytes], run.threads - 1, &wanted) ||
        __builtin_add_overflow(wanted, sizes[nbytes], &wanted))
      throw std::bad_alloc();
    LateBlock &block = run.blocks[number];
    block.wanted = std::max<int64_t>(wanted, 1); // so that an empty output is made too
    return block.wanted <= block.capacity;
  }

  int64_t &counter(const Loop &loop) { return sizes[plan.stages[loop.stage].dims.first]; }

  void beginLoop(const Loop &loop) { counter(loop) = loop.isBackward ? sizes[loop.trips] : -1; }

  void nextTrip(const Loop &loop, bool isGoing) {
    const bool isLast =
        loop.isBackward ? counter(loop) <= 0 : counter(loop) + 1 >= sizes[loop.trips];
    if (!isGoing || isLast) {
      next = loop.exit;
      return;
    }
    counter(loop) += loop.isBackward ? -1 : 1;
    plan.enter(loop.stage, sizes);
  }

  bool put(const Plan::Transfer &transfer, const char *source) {
    LateBlock &box = run.blocks[transfer.block];
    box.wanted = box.used + sizes[transfer.nbytes];
    if (box.wanted > box.capacity)
      return false;
    std::copy_n(source, sizes[transfer.nbytes], box.address + box.used);
    box.used = box.wanted;
    return true;
  }

  void take(const Plan::Transfer &transfer, char *destination) {
    LateBlock &box = run.blocks[transfer.block];
    if (box.used != sizes[transfer.nbytes])
      throw Failure{BERTH_INPUT_ERROR, transfer.message};
    std::copy_n(box.address, box.used, destination);
    box.used = 0;
  }

  const Run &run;
  const Plan &plan;
  int64_t *const sizes;
  char *const *const tensors;
  Crew crew;
  std::vector<void *> pointers;
};

} // namespace

int64_t Run::execute(char *const *tensors, int64_t begin, int64_t end) const {
  const StandardFloatMode floatMode;
  const auto deadline = coarseTime() + timeSlice;
  Interpreter interpreter(*this, tensors, begin);
  while (interpreter.next < end && interpreter.advance() && coarseTime() < deadline) {
  }
  return interpreter.next;
}

} // namespace berth
