// What Python hands to the simulator. `_runtime/devices/sim/` builds the same structures.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

namespace berth {

// An LDS pointer is an offset into this many bytes, of which a kernel's arrays take a part.
constexpr uint32_t kLdsBytes = 1 << 20;
constexpr uint32_t kMaxWaveSize = 64;

struct LdsArray {
  uint32_t offset, nbytes;
};

struct Kernel {
  void (*run)(void *const *pointers);
  const LdsArray *arrays;
  uint32_t array_count;
};

struct Operand {
  uint64_t nbytes;
  bool written;
};

struct Launch {
  const Kernel *kernel;
  void *const *pointers;
  const Operand *operands;
  uint32_t operand_count;
  uint32_t grid[3], block[3];
  uint32_t wave_size;
  bool check_memory;
};

enum class Access : uint32_t { Read, Write, Atomic };

inline const char *verb(Access access) {
  return access == Access::Read ? "reads" : access == Access::Write ? "writes" : "updates";
}

// What a kernel did wrong.
struct Fault {
  std::string message;
};

template <typename... Values> [[noreturn]] void fail(const char *format, Values... values) {
  char message[400];
  std::snprintf(message, sizeof message, format, values...);
  throw Fault{message};
}

} // namespace berth
