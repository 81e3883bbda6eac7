#include "Memory.h"

#include "Failure.h"

#include <algorithm>
#include <cstdlib>

#include <sys/mman.h>

namespace berth {
namespace {

constexpr size_t hugePage = 2 << 20;

[[noreturn]] void noRoom(const char *who, size_t nbytes) {
  throw Failure{BERTH_OUT_OF_MEMORY,
                who + std::string(" has no room for ") + std::to_string(nbytes) + " bytes"};
}

Block alignedBlock(size_t nbytes, size_t alignment) {
  void *address;
  if (posix_memalign(&address, alignment, std::max<size_t>(nbytes, 1)))
    noRoom("the system", nbytes);
  return {static_cast<char *>(address), std::free};
}

/// For a block that lives long enough for huge pages to pay.
Block lastingBlock(size_t nbytes) {
  if (nbytes < hugePage)
    return systemBlock(nbytes);
  Block block = alignedBlock(nbytes, hugePage);
  madvise(block.get(), nbytes - nbytes % hugePage, MADV_HUGEPAGE);
  return block;
}

} // namespace

Block systemBlock(size_t nbytes) { return alignedBlock(nbytes, BERTH_ALIGNMENT); }

Block Memory::allocate(size_t nbytes, berth_purpose purpose) {
  if (isUsers())
    return fromUser(nbytes, purpose);
  return purpose == BERTH_SCRATCH ? lendScratch(nbytes) : lastingBlock(nbytes);
}

Block Memory::fromUser(size_t nbytes, berth_purpose purpose) const {
  void *address = user.allocate(user.context, std::max<size_t>(nbytes, 1), purpose);
  Block block(static_cast<char *>(address), [this](char *used) { user.free(user.context, used); });
  if (!block)
    noRoom("the allocator", nbytes);
  if (reinterpret_cast<uintptr_t>(address) % BERTH_ALIGNMENT)
    throw Failure{BERTH_INPUT_ERROR, "the allocator must return a multiple of BERTH_ALIGNMENT"};
  return block;
}

Block Memory::lendScratch(size_t nbytes) {
  Kept kept{nullptr, 0};
  {
    const std::lock_guard lock(mutex);
    if (idle.empty()) {
      idle.reserve(++blocks); // so that giving one back can't fail
    } else {
      kept = std::move(idle.back());
      idle.pop_back();
    }
  }
  if (!kept.block || kept.capacity < nbytes) {
    // Room to spare, so that sizes which creep up don't each need a new block.
    kept.capacity = std::max(nbytes, kept.capacity + kept.capacity / 4);
    kept.block.reset();
    kept.block = lastingBlock(kept.capacity);
  }
  return {kept.block.release(), [this, capacity = kept.capacity](char *used) {
            const std::lock_guard lock(mutex);
            idle.push_back({{used, std::free}, capacity});
          }};
}

} // namespace berth
