#ifndef BERTH_THREAD_POOL_H
#define BERTH_THREAD_POOL_H

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace berth {

using Entry = void (*)(void **operands, int64_t begin, int64_t end, void *scratch);

/// One call of a kernel's entry, for each of its tasks.
struct Job {
  Entry entry;
  void **operands;
  int64_t tasks;
  char *scratch;      // the calling thread's
  char *extraScratch; // the workers', `scratchStride` bytes each
  int64_t scratchStride;

  /// Null if the kernel asked for none.
  char *scratchOf(int thread) const {
    return scratch && thread ? extraScratch + (thread - 1) * scratchStride : scratch;
  }

  /// A kernel notes in its first word what the scratch holds from the thread's earlier calls.
  void resetScratch(int threads) const {
    for (int thread = 0; scratch && thread < threads; ++thread)
      *reinterpret_cast<uint64_t *>(scratchOf(thread)) = 0;
  }
};

/// A counter that one thread waits on: it spins at first, then yields, then sleeps.
class Signal {
public:
  void raise();
  /// Returns the count, once it differs from `seen`.
  uint32_t await(uint32_t seen);
  uint32_t count() const { return raised.load(std::memory_order_acquire); }

private:
  std::atomic<uint32_t> raised{0};
  std::atomic<bool> sleeping{false};
};

/// Thread n starts with the nth equal share of every job, so that it finds in its cache what it
/// wrote in the job before. Whoever runs out takes from the far end of another's share. A job ends
/// when its tasks are done, so nobody waits for a worker that the system has yet to schedule.
class Team {
public:
  explicit Team(int mostThreads) : shares(mostThreads) {}
  ~Team();

  /// Runs a job on at most `threads` threads, this one included. One caller at a time.
  void run(const Job &job, int threads);

private:
  /// Unclaimed tasks. `threads` is in the same word so that a worker which was held up since an
  /// earlier job can't claim tasks of one that has no scratch for it.
  struct Tasks {
    uint64_t begin : 26, end : 26, threads : 12;
  };
  static constexpr int64_t maxTasks = (1 << 26) - 1;

  struct alignas(128) Share {
    std::atomic<Tasks> range{Tasks{0, 0, 0}};
    Signal posted;
  };

  int startWorkers(int threads);
  void serve(int thread, uint32_t seen);
  void work(int thread);
  bool claim(int thread, int owner, Tasks &claimed);

  std::vector<Share> shares;
  std::vector<std::thread> workers;
  std::atomic<bool> stopping{false};
  // Read only by a thread that has claimed tasks, and so keeps the job from ending.
  alignas(128) Job current{};
  int64_t firstTask = 0;
  alignas(128) std::atomic<int64_t> unfinished{0};
  Signal finished;
};

/// Lends teams to runs, with no more workers out at once than the pool has threads to spare. In a
/// forked child it starts afresh.
class ThreadPool {
public:
  struct Loan {
    std::unique_ptr<Team> team; // null if no worker was spare
    int workers = 0;
  };

  explicit ThreadPool(int threads);
  ~ThreadPool();

  /// Never waits: the loan may have fewer workers than asked for.
  Loan borrow(int workers);
  void giveBack(Loan loan);

private:
  struct Stock {
    explicit Stock(int threads);

    const int generation; // of the process that has these threads
    std::mutex mutex;
    int spareWorkers;
    std::vector<std::unique_ptr<Team>> idleTeams;
  };

  Stock &ownStock();

  const int threads;
  std::atomic<Stock *> stock;
};

} // namespace berth

#endif
