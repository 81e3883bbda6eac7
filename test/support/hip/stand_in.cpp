// A libamdhip64 that hands every call to a function which the tests supply.
#include <cstdint>

using Word = uint64_t;

extern "C" {

int (*stand_in_handler)(const char *name, const Word *arguments);

// All arguments are integers or pointers, so one signature can receive any of them.
#define FORWARD(name)                                                                              \
  int name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j,         \
           Word k) {                                                                               \
    Word arguments[] = {a, b, c, d, e, f, g, h, i, j, k};                                          \
    return stand_in_handler(#name, arguments);                                                     \
  }

// Expands to a FORWARD for each function that `runtime.py` implements.
FUNCTIONS
}
