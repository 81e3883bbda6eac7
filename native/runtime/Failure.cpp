#include "Failure.h"

namespace berth {
namespace {
thread_local std::string lastError;
}

berth_status report(berth_status status, const char *message) noexcept {
  try {
    lastError = message;
  } catch (const std::exception &) {
    lastError.clear();
  }
  return status;
}

} // namespace berth

const char *berth_last_error(void) { return berth::lastError.c_str(); }
