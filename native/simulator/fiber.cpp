#include "fiber.h"

#include <new>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
// Six registers, the address to return to, and the slot that a call would have pushed.
constexpr int kFrameWords = 8, kResumeWord = 6;
asm(R"(
  .pushsection .text
  .globl berth_switch_fiber
  .hidden berth_switch_fiber
  .type berth_switch_fiber, @function
berth_switch_fiber:
  .irp name, rbp, rbx, r12, r13, r14, r15
  pushq %\name
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  popq %\name
  .endr
  ret
  .popsection
)");
#elif defined(__aarch64__)
// x19 to x30, of which the last is the address to return to, and d8 to d15.
constexpr int kFrameWords = 20, kResumeWord = 11;
asm(R"(
  .pushsection .text
  .macro berth_saved_registers op
  \op x19, x20, [sp, #0]
  \op x21, x22, [sp, #16]
  \op x23, x24, [sp, #32]
  \op x25, x26, [sp, #48]
  \op x27, x28, [sp, #64]
  \op x29, x30, [sp, #80]
  \op d8, d9, [sp, #96]
  \op d10, d11, [sp, #112]
  \op d12, d13, [sp, #128]
  \op d14, d15, [sp, #144]
  .endm
  .p2align 2
  .globl berth_switch_fiber
  .hidden berth_switch_fiber
  .type berth_switch_fiber, %function
berth_switch_fiber:
  sub sp, sp, #160
  berth_saved_registers stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  berth_saved_registers ldp
  add sp, sp, #160
  ret
  .popsection
)");
#else
#error "the simulator needs an x86-64 or AArch64 host"
#endif

namespace berth {

// Unoptimised code keeps every value of a kernel in its frame. Untouched pages cost nothing.
constexpr size_t kStackBytes = 2 << 20;

Stack::Stack(size_t number) {
  void *mapped = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (mapped == MAP_FAILED)
    throw std::bad_alloc();
  bottom = static_cast<char *>(mapped);
  top = bottom + kStackBytes - number % 256 * 1088;
  mprotect(bottom, sysconf(_SC_PAGESIZE), PROT_NONE);
}

Stack::~Stack() { munmap(bottom, kStackBytes); }

Fiber Stack::start(void (*entry)()) const {
  void **frame = reinterpret_cast<void **>(top) - kFrameWords;
  frame[kResumeWord] = reinterpret_cast<void *>(entry);
  return frame;
}

} // namespace berth
