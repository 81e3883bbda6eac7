// The library's entry points: one that runs a launch, and those that retargeted kernels call.
#include "workgroup.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>

using namespace berth;

namespace {

// A host thread's stacks and LDS, kept from one launch to the next.
using Workers = std::vector<Workgroup>;

class Grid {
public:
  explicit Grid(const Launch &launch)
      : launch(launch), size(uint64_t(launch.grid[0]) * launch.grid[1] * launch.grid[2]) {}

  // The fault of the first workgroup that has one.
  std::optional<Fault> run(Workers &workers) {
    size_t count = std::clamp<uint64_t>(size, 1, workers.size());
    std::vector<Outcome> outcomes(count);
    std::vector<std::thread> helpers;
    try {
      for (size_t number = 1; number < count; ++number)
        helpers.emplace_back([&, number] { outcomes[number] = work(workers[number]); });
    } catch (const std::system_error &) {
      // The threads that did start take all the work.
    }
    outcomes[0] = work(workers[0]);
    for (std::thread &helper : helpers)
      helper.join();
    auto is_earlier = [](const Outcome &a, const Outcome &b) { return a.workgroup < b.workgroup; };
    return std::min_element(outcomes.begin(), outcomes.end(), is_earlier)->fault;
  }

private:
  struct Outcome {
    uint64_t workgroup = UINT64_MAX;
    std::optional<Fault> fault;
  };

  Outcome work(Workgroup &worker) {
    for (uint64_t number; (number = next++) < size;) {
      try {
        worker.run(launch, number);
      } catch (const Fault &fault) {
        next = size;
        return {number, fault};
      } catch (const std::bad_alloc &) {
        next = size;
        return {number, Fault{"the host has no memory left for the simulator's stacks"}};
      }
    }
    return {};
  }

  const Launch &launch;
  const uint64_t size;
  std::atomic<uint64_t> next{0};
};

} // namespace

extern "C" {

// Null if there is no memory.
Workers *berth_sim_create_workers(uint32_t threads) {
  try {
    return new Workers(threads);
  } catch (const std::bad_alloc &) {
    return nullptr;
  }
}

// False if the kernel did something wrong, which `message` then describes.
bool berth_sim_launch(Workers *workers, const Launch *launch, char *message, size_t capacity) {
  std::optional<Fault> fault = Grid(*launch).run(*workers);
  if (fault)
    std::snprintf(message, capacity, "%s", fault->message.c_str());
  return !fault;
}

uint32_t berth_sim_coordinate(uint32_t which) { return Workgroup::current().coordinate(which); }

char *berth_sim_lds() { return Workgroup::current().lds_base(); }

void berth_sim_barrier(uint32_t site) { Workgroup::current().wait(Stop::Barrier, site); }

void berth_sim_wave_barrier(uint32_t site) { Workgroup::current().wait(Stop::WaveBarrier, site); }

uint32_t berth_sim_exchange(uint32_t site, uint32_t value, uint32_t source_lane) {
  return Workgroup::current().exchange(site, value, source_lane);
}

void berth_sim_multiply(uint32_t site, const MatrixLayout *layout, float *elements) {
  Workgroup::current().multiply(site, *layout, elements);
}

void berth_sim_check_global(uint64_t address, uint64_t nbytes, uint32_t alignment, Access access) {
  Workgroup::current().check_global(reinterpret_cast<char *>(address), nbytes, alignment, access);
}

void berth_sim_check_lds(uint64_t offset, uint64_t nbytes, uint32_t alignment, Access access) {
  Workgroup::current().check_lds(offset, nbytes, alignment, access);
}
}
