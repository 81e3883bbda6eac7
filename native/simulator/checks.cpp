#include "checks.h"

#include <algorithm>
#include <cinttypes>

namespace berth {

void check_alignment(uintptr_t address, uint64_t nbytes, uint32_t alignment, Access access) {
  if (address & (alignment - 1))
    fail("%s %" PRIu64 " bytes at an address that is not the multiple of %u that the code assumes",
         verb(access), nbytes, alignment);
}

void check_operands(const Launch &launch, const char *address, uint64_t nbytes, Access access) {
  uint32_t nearest = 0;
  int64_t nearest_offset = 0, least_excess = INT64_MAX;
  for (uint32_t number = 0; number < launch.operand_count; ++number) {
    const Operand &operand = launch.operands[number];
    int64_t offset = uintptr_t(address) - uintptr_t(launch.pointers[number]);
    int64_t excess = std::max({int64_t(0), -offset, int64_t(offset + nbytes - operand.nbytes)});
    if (excess == 0 && (operand.written || access == Access::Read))
      return;
    if (excess < least_excess)
      nearest = number, nearest_offset = offset, least_excess = excess;
  }
  if (least_excess == 0)
    fail("%s operand %u, which is read-only, at byte %" PRId64, verb(access), nearest,
         nearest_offset);
  fail("%s %" PRIu64 " bytes outside the launch's operands, at byte %" PRId64
       " of operand %u, which has %" PRIu64,
       verb(access), nbytes, nearest_offset, nearest, launch.operands[nearest].nbytes);
}

void LdsChecker::begin_workgroup(const Launch &next, const char *memory) {
  launch = &next, lds = memory;
  overwritten.clear();
  pass_barrier();
  if (uint32_t count = next.kernel->array_count) {
    const LdsArray &last = next.kernel->arrays[count - 1];
    histories.resize(std::max<size_t>(histories.size(), last.offset + last.nbytes));
  }
}

bool LdsChecker::races(Touch earlier, uint32_t thread) const {
  if (earlier.time < barrier_time || earlier.thread == thread)
    return false;
  // A wave's size is a power of two.
  return earlier.time == time || (earlier.thread ^ thread) >= launch->wave_size;
}

void LdsChecker::check_bounds(uint32_t offset, uint64_t nbytes, Access access) const {
  const Kernel &kernel = *launch->kernel;
  for (const LdsArray *array = kernel.arrays; array < kernel.arrays + kernel.array_count; ++array)
    if (offset >= array->offset && offset + nbytes <= array->offset + array->nbytes)
      return;
  fail("%s %" PRIu64 " bytes outside its LDS arrays", verb(access), nbytes);
}

void LdsChecker::check(uint32_t thread, uint32_t offset, uint64_t nbytes, Access access) {
  check_bounds(offset, nbytes, access);
  for (uint32_t at = offset; at < offset + nbytes; ++at)
    for (Access other : {Access::Read, Access::Write, Access::Atomic}) {
      Touch &earlier = histories[at].last[size_t(other)];
      if (!races(earlier, thread)) {
        if (other == access)
          earlier = {time, thread};
      } else if (other != access) {
        fail("%s LDS that thread %u %s, with no barrier between", verb(access),
             uint32_t(earlier.thread), verb(other));
      } else if (access == Access::Write) {
        overwritten.push_back({at, uint32_t(earlier.thread), lds[at]});
      }
    }
}

void LdsChecker::compare_overwritten() {
  for (const Overwritten &byte : overwritten)
    if (lds[byte.offset] != byte.value)
      fail("writes LDS that thread %u writes, with no barrier between", byte.thread);
  overwritten.clear();
}

} // namespace berth
