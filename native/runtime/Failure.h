#ifndef BERTH_FAILURE_H
#define BERTH_FAILURE_H

#include "berth.h"

#include <string>

namespace berth {

/// What the library throws. It never leaves an exported function.
struct Failure {
  berth_status status;
  std::string message;
};

/// Keeps the message for this thread's `berth_last_error`.
berth_status report(berth_status status, const char *message) noexcept;

/// The body of an exported function.
template <typename Action> berth_status reporting(Action action) noexcept {
  try {
    action();
    return BERTH_OK;
  } catch (const Failure &failure) {
    return report(failure.status, failure.message.c_str());
  } catch (const std::exception &) { // bad_alloc, or the length_error of an absurd size
    return report(BERTH_OUT_OF_MEMORY, "the system has no memory left");
  }
}

} // namespace berth

#endif
