// Lends mutate.c the library's checksum, which the library doesn't export.

#include "Checksum.h"

extern "C" uint64_t test_checksum(const char *data, size_t nbytes) {
  return berth::checksum({data, nbytes});
}
