#ifndef BERTH_FLOAT_MODE_H
#define BERTH_FLOAT_MODE_H

#include <cstdint>

namespace berth {

/// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing. A result
/// then depends neither on what the caller has set nor on which thread computed it.
class StandardFloatMode {
public:
  StandardFloatMode() : previous(read()) { write(standard); }
  ~StandardFloatMode() { write(previous); }
  StandardFloatMode(const StandardFloatMode &) = delete;

private:
#if defined(__x86_64__)
  static constexpr uint64_t standard = 0x1F80;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  static constexpr uint64_t standard = 0;
  static uint64_t read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "Berth runs on x86-64 and AArch64"
#endif

  const uint64_t previous;
};

} // namespace berth

#endif
