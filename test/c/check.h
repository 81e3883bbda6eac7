#include <berth.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      fprintf(stderr, "line %d: %s (last error: %s)\n", __LINE__, #condition, berth_last_error()); \
      exit(1);                                                                                     \
    }                                                                                              \
  } while (0)
#define CHECK_FAILS(call, status, text)                                                            \
  CHECK((call) == (status) && strstr(berth_last_error(), text))
