// What python/berth/_runtime/native.py calls. None of it is in the C API.

#include "Library.h"
#include "Machine.h"
#include "Run.h"

using namespace berth;

namespace {

/// For results that are text. Python copies it before its thread's next call.
const char *keep(std::string text) {
  thread_local std::string kept;
  return (kept = std::move(text)).c_str();
}

} // namespace

extern "C" {

BERTH_API berth_status berth_py_open_plan(const char *tables, size_t nbytes, Plan **plan) {
  return reporting([&] { *plan = new Plan({tables, nbytes}); });
}

BERTH_API void berth_py_close_plan(Plan *plan) { delete plan; }

// These two take one block of words, since each further argument costs ctypes as much as a small
// kernel takes.

struct BindRequest {
  const Plan *plan;
  int64_t *sizes;
  int64_t words; // of the shapes, which follow
};

/// Gives -1 if another variant may take the sizes, and `berth_last_error` says why this one
/// doesn't.
BERTH_API int berth_py_bind(const BindRequest *request) {
  bool isFinal = true;
  const berth_status status = reporting([&] {
    const auto *shapes = reinterpret_cast<const int64_t *>(request + 1);
    if (auto refusal = request->plan->bind(shapes, request->words, request->sizes)) {
      isFinal = refusal->isFinal;
      throw Failure{BERTH_INPUT_ERROR, std::move(refusal->message)};
    }
  });
  return isFinal ? status : -1;
}

/// `numbers` has one for each of the stage's dims.
BERTH_API berth_status berth_py_enter(const Plan *plan, int64_t stage, const int64_t *numbers,
                                      int64_t *sizes) {
  const Range dims = plan->stages[stage].dims;
  std::memcpy(sizes + dims.first, numbers, dims.count * sizeof *sizes);
  return reporting([&] { plan->enter(stage, sizes); });
}

struct RunRequest {
  Run run;
  int64_t begin, end; // the addresses of the inputs, outputs and weights follow
};

/// Gives the step to go on from, or the negative of a failure's status.
BERTH_API int64_t berth_py_run(const RunRequest *request) {
  int64_t next = 0;
  const berth_status status = reporting([&] {
    const auto *tensors = reinterpret_cast<char *const *>(request + 1);
    next = request->run.execute(tensors, request->begin, request->end);
  });
  return status ? -int64_t(status) : next;
}

BERTH_API berth_status berth_py_check_status(const Plan *plan, const int32_t *words) {
  return reporting([&] { plan->checkStatus(words); });
}

BERTH_API berth_status berth_py_open_pool(int threads, ThreadPool **pool) {
  return reporting([&] { *pool = new ThreadPool(threads); });
}

BERTH_API void berth_py_close_pool(ThreadPool *pool) { delete pool; }

BERTH_API berth_status berth_py_open_library(const char *binary, size_t nbytes, Library **library) {
  return reporting([&] { *library = new Library({binary, nbytes}); });
}

BERTH_API berth_status berth_py_find_symbol(const Library *library, const char *symbol,
                                            void **address) {
  return reporting([&] { *address = library->address(symbol); });
}

BERTH_API void berth_py_close_library(Library *library) { delete library; }

BERTH_API const char *berth_py_cpu_features() {
  std::string names;
  for (const std::string &name : cpuFeatures())
    names += name + " ";
  return keep(names);
}

BERTH_API const char *berth_py_cpu_name() { return keep(cpuName()); }

BERTH_API const char *berth_py_why_unfit(const char *binary, size_t nbytes, const char *features) {
  return keep(whyUnfit({binary, nbytes}, features));
}

BERTH_API int berth_py_usable_cores(const int *cpus, size_t count, const char *root) {
  return usableCores({cpus, cpus + count}, root);
}
}
