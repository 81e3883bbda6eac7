#include "workgroup.h"

#include <algorithm>
#include <cstring>

namespace berth {
namespace {

thread_local Workgroup *active;

const char *describe(Stop stop) {
  switch (stop) {
  case Stop::Finished:
    return "the kernel's end";
  case Stop::Barrier:
    return "a barrier";
  case Stop::WaveBarrier:
    return "a wave barrier";
  case Stop::Exchange:
    return "a shuffle";
  default:
    return "a matrix instruction";
  }
}

} // namespace

Workgroup &Workgroup::current() { return *active; }

void Workgroup::run(const Launch &next, uint64_t number) {
  begin(next, number);
  try {
    do {
      for (uint32_t first = 0; first < threads.size(); first += launch->wave_size) {
        run_wave(first);
        require_same_stop(first, 0);
      }
      lds_checker.pass_barrier();
    } while (threads[0].stop == Stop::Barrier);
  } catch (const Fault &found) {
    fail("in workgroup (%u, %u, %u), %s", position[0], position[1], position[2],
         found.message.c_str());
  }
}

void Workgroup::begin(const Launch &next, uint64_t number) {
  active = this, launch = &next, stacks_taken = 0;
  fault.reset();
  for (int axis = 0; axis < 3; number /= next.grid[axis++])
    position[axis] = number % next.grid[axis];
  threads.assign(next.block[0] * next.block[1] * next.block[2], Thread());
  // LDS starts undefined. These bytes are NaN in every float type.
  for (uint32_t array = 0; array < next.kernel->array_count; ++array)
    std::memset(&lds[next.kernel->arrays[array].offset], 0xff, next.kernel->arrays[array].nbytes);
  if (next.check_memory)
    lds_checker.begin_workgroup(next, lds.get());
}

// Runs a wave to its next barrier or its end. Each lane hands over to the next one directly.
void Workgroup::run_wave(uint32_t first) {
  wave_first = first;
  wave_end = std::min<size_t>(first + launch->wave_size, threads.size());
  while (stacks.size() < stacks_taken + launch->wave_size && !threads[first].fiber)
    stacks.push_back(std::make_unique<Stack>(stacks.size()));
  while (true) {
    berth_switch_fiber(&scheduler, prepare(first));
    if (fault)
      fail("thread %u %s", running, fault->message.c_str());
    for (uint32_t thread = first + 1; thread < wave_end; ++thread)
      require_same_stop(thread, first);
    lds_checker.pass_wave_operation();

    Stop stop = threads[first].stop;
    if (stop == Stop::Finished || stop == Stop::Barrier)
      return;
    if (stop == Stop::Exchange) {
      // The hardware gives zero for a lane that is not active.
      std::fill(offered + (wave_end - first), offered + kMaxWaveSize, 0);
      std::copy_n(offered, kMaxWaveSize, exchanged);
    } else if (stop == Stop::Matrix) {
      if (wave_end - first < launch->wave_size)
        fail("a wave of only %u threads runs a matrix instruction", wave_end - first);
      multiply_matrices(*matrix_layout, matrix_elements, launch->wave_size);
    }
  }
}

void Workgroup::require_same_stop(uint32_t thread, uint32_t other) const {
  const Thread &one = threads[thread], &two = threads[other];
  if (one.stop != two.stop || one.site != two.site)
    fail("control flow is divergent: thread %u is at %s, but thread %u is at %s%s", other,
         describe(two.stop), thread, describe(one.stop), one.stop == two.stop ? " elsewhere" : "");
}

Fiber Workgroup::prepare(uint32_t number) {
  Thread &thread = threads[running = number];
  if (thread.fiber)
    return thread.fiber;
  thread.stack = stacks[stacks_taken++].get();
  return thread.stack->start(thread_main);
}

void Workgroup::thread_main() {
  Workgroup &group = current();
  while (true) {
    group.launch->kernel->run(group.launch->pointers);
    // A thread that never waited leaves its stack to the next, so most kernels need no switches.
    Thread &thread = group.threads[group.running];
    if (thread.fiber || group.running + 1 == group.wave_end || (&thread)[1].fiber)
      break;
    group.guard([&] { group.lds_checker.settle(); });
    group.threads[++group.running].stack = thread.stack;
  }
  group.wait(Stop::Finished, 0);
}

// An exception can't pass through a kernel's frames, so a fault abandons the fibers instead.
template <typename Check> void Workgroup::guard(Check check) {
  try {
    return check();
  } catch (Fault &found) {
    fault = std::move(found);
  }
  berth_switch_fiber(&threads[running].fiber, scheduler);
}

void Workgroup::wait(Stop stop, uint32_t site) {
  guard([&] { lds_checker.settle(); });
  Thread &thread = threads[running];
  thread.stop = stop, thread.site = site;
  berth_switch_fiber(&thread.fiber, running + 1 < wave_end ? prepare(running + 1) : scheduler);
}

uint32_t Workgroup::coordinate(uint32_t which) const {
  const uint32_t *block = launch->block;
  switch (which) {
  case 0:
    return running % block[0];
  case 1:
    return running / block[0] % block[1];
  case 2:
    return running / block[0] / block[1];
  case 6:
    return running - wave_first;
  default:
    return position[which - 3];
  }
}

uint32_t Workgroup::exchange(uint32_t site, uint32_t value, uint32_t source_lane) {
  offered[running - wave_first] = value;
  wait(Stop::Exchange, site);
  return exchanged[source_lane & (launch->wave_size - 1)];
}

void Workgroup::multiply(uint32_t site, const MatrixLayout &layout, float *elements) {
  matrix_layout = &layout;
  matrix_elements[running - wave_first] = elements;
  wait(Stop::Matrix, site);
}

void Workgroup::check_global(const char *address, uint64_t nbytes, uint32_t alignment,
                             Access access) {
  guard([&] {
    if (!threads[running].stack->holds(address))
      check_operands(*launch, address, nbytes, access);
    check_alignment(uintptr_t(address), nbytes, alignment, access);
  });
}

void Workgroup::check_lds(uint32_t offset, uint64_t nbytes, uint32_t alignment, Access access) {
  guard([&] {
    lds_checker.settle();
    lds_checker.check(running, offset, nbytes, access);
    check_alignment(offset, nbytes, alignment, access);
  });
}

} // namespace berth
