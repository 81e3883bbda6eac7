// Stacks, and the switch between them. `swapcontext` makes a system call and is 30 times slower.
#pragma once

#include <cstddef>

namespace berth {

// A suspended fiber is its stack pointer; its registers lie on its stack.
using Fiber = void *;

extern "C" __attribute__((visibility("hidden"))) void berth_switch_fiber(Fiber *suspend,
                                                                         Fiber resume);

class Stack {
public:
  // Throws std::bad_alloc. `number` staggers the tops, so that they fall in different cache sets.
  explicit Stack(size_t number);
  ~Stack();
  Stack(const Stack &) = delete;
  Stack &operator=(const Stack &) = delete;

  // A fiber that will run `entry`, which must not return.
  Fiber start(void (*entry)()) const;
  bool holds(const char *address) const { return address >= bottom && address < top; }

private:
  char *bottom, *top;
};

} // namespace berth
