#include "ThreadPool.h"

#include "FloatMode.h"

#include <algorithm>
#include <chrono>
#include <system_error>

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace berth {
namespace {

using Clock = std::chrono::steady_clock;

// Most gaps between kernels are shorter than this.
constexpr std::chrono::microseconds spinTime{20};
// Yielding costs an idle machine nothing, and lets a busy one run the thread that we wait for.
constexpr std::chrono::microseconds yieldTime{1000};

// How many forks lie between the first process and this one. The C library's hook runs even where
// Python's own are skipped.
int currentGeneration() {
  static int generation = 0;
  [[maybe_unused]] static const int hook = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

void futex(std::atomic<uint32_t> &word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

} // namespace

void Signal::raise() {
  raised.fetch_add(1);
  // Only the sleeper clears the flag: a raise that was held up could clear that of a later sleep.
  if (sleeping.load())
    futex(raised, FUTEX_WAKE_PRIVATE, 1);
}

uint32_t Signal::await(uint32_t seen) {
  const auto start = Clock::now();
  while (count() == seen) {
    const auto waited = Clock::now() - start;
    if (waited < spinTime) {
      relax();
    } else if (waited < yieldTime) {
      sched_yield();
    } else {
      sleeping.store(true);
      futex(raised, FUTEX_WAIT_PRIVATE, seen);
      sleeping.store(false);
    }
  }
  return count();
}

Team::~Team() {
  stopping.store(true);
  for (Share &share : shares)
    share.posted.raise();
  for (std::thread &worker : workers)
    worker.join();
}

void Team::run(const Job &job, int threads) {
  threads = startWorkers(std::min<int64_t>(threads, job.tasks));
  current = job;
  job.resetScratch(threads);
  for (firstTask = 0; firstTask < job.tasks; firstTask += maxTasks) {
    const uint64_t tasks = std::min(job.tasks - firstTask, maxTasks);
    const uint32_t seen = finished.count();
    unfinished.store(tasks, std::memory_order_relaxed);
    for (int thread = 0; thread < threads; ++thread) {
      Tasks range{tasks * thread / threads, tasks * (thread + 1) / threads, uint64_t(threads)};
      shares[thread].range.store(range, std::memory_order_release);
    }
    for (int thread = 1; thread < threads; ++thread)
      shares[thread].posted.raise();
    work(0);
    finished.await(seen);
  }
}

/// Returns how many of the threads there are: the system may refuse to start more.
int Team::startWorkers(int threads) {
  if (int(workers.size()) + 1 >= threads)
    return threads;
  // Workers inherit the mask, so that a signal such as Ctrl-C goes to one of the program's threads.
  sigset_t blocked, previous;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE})
    sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  try {
    for (int thread = workers.size() + 1; thread < threads; ++thread)
      workers.emplace_back(&Team::serve, this, thread, shares[thread].posted.count());
  } catch (const std::system_error &) {
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return workers.size() + 1;
}

void Team::serve(int thread, uint32_t seen) {
  pthread_setname_np(pthread_self(), "berth-worker");
  const StandardFloatMode floatMode;
  while (true) {
    seen = shares[thread].posted.await(seen);
    if (stopping.load())
      return;
    work(thread);
  }
}

void Team::work(int thread) {
  const int threads = shares[thread].range.load(std::memory_order_acquire).threads;
  int64_t done = 0;
  for (int turn = 0; turn < threads; ++turn) {
    for (Tasks tasks; claim(thread, (thread + turn) % threads, tasks);) {
      current.entry(current.operands, firstTask + tasks.begin, firstTask + tasks.end,
                    current.scratchOf(thread));
      done += tasks.end - tasks.begin;
    }
  }
  if (done && unfinished.fetch_sub(done, std::memory_order_acq_rel) == done)
    finished.raise();
}

/// Takes half of what is left of a share: few calls at first, and a fine balance at the end.
bool Team::claim(int thread, int owner, Tasks &claimed) {
  std::atomic<Tasks> &share = shares[owner].range;
  Tasks before = share.load(std::memory_order_relaxed), after;
  do {
    if (before.begin == before.end || thread >= int(before.threads))
      return false;
    const uint64_t count = std::max<uint64_t>((before.end - before.begin) / 2, 1);
    claimed = after = before;
    if (thread == owner)
      claimed.end = after.begin = before.begin + count;
    else
      claimed.begin = after.end = before.end - count;
  } while (!share.compare_exchange_weak(before, after, std::memory_order_acquire,
                                        std::memory_order_relaxed));
  return true;
}

ThreadPool::Stock::Stock(int threads) : generation(currentGeneration()), spareWorkers(threads - 1) {
  idleTeams.reserve(threads); // so that giving one back can't fail
}

ThreadPool::ThreadPool(int threads) : threads(threads), stock(new Stock(threads)) {}

ThreadPool::~ThreadPool() {
  if (stock.load()->generation == currentGeneration())
    delete stock.load();
}

/// A forked child has its parent's stock but none of the threads, so it can't even destroy it.
ThreadPool::Stock &ThreadPool::ownStock() {
  Stock *found = stock.load();
  if (found->generation == currentGeneration())
    return *found;
  auto fresh = std::make_unique<Stock>(threads);
  return stock.compare_exchange_strong(found, fresh.get()) ? *fresh.release() : *found;
}

ThreadPool::Loan ThreadPool::borrow(int workers) {
  Stock &own = ownStock();
  const std::lock_guard lock(own.mutex);
  if (!own.spareWorkers)
    return {};
  if (own.idleTeams.empty())
    own.idleTeams.push_back(std::make_unique<Team>(threads));
  Loan loan{std::move(own.idleTeams.back()), std::min(workers, own.spareWorkers)};
  own.idleTeams.pop_back();
  own.spareWorkers -= loan.workers;
  return loan;
}

void ThreadPool::giveBack(Loan loan) {
  Stock &own = ownStock();
  const std::lock_guard lock(own.mutex);
  own.spareWorkers += loan.workers;
  own.idleTeams.push_back(std::move(loan.team));
}

} // namespace berth
