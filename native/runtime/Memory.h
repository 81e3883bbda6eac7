// The memory of a session of the C API.

#ifndef BERTH_MEMORY_H
#define BERTH_MEMORY_H

#include "berth.h"

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace berth {

/// Starts at a multiple of BERTH_ALIGNMENT, and goes back to where it came from.
using Block = std::unique_ptr<char, std::function<void(char *)>>;

/// From the C library, so `std::free` takes it back.
Block systemBlock(size_t nbytes);

/// The user's allocator if there is one. Any thread may use it, and it must outlive its blocks.
class Memory {
public:
  explicit Memory(const berth_allocator &user) : user(user) {}

  bool isUsers() const { return user.allocate; }
  Block allocate(size_t nbytes, berth_purpose purpose);

private:
  struct Kept {
    Block block;
    size_t capacity;
  };

  Block fromUser(size_t nbytes, berth_purpose purpose) const;
  Block lendScratch(size_t nbytes);

  const berth_allocator user;
  std::mutex mutex;
  std::vector<Kept> idle; // no more than there have been runs at once
  size_t blocks = 0;
};

} // namespace berth

#endif
