#include "Library.h"

#include "Failure.h"
#include "Files.h"

#include <cerrno>
#include <cstring>

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace berth {
namespace {

[[noreturn]] void failToLoad(int error) {
  throw Failure{error == ENOMEM ? BERTH_OUT_OF_MEMORY : BERTH_DEVICE_ERROR,
                "can't load compiled code: " + describeError(error)};
}

/// `dlopen` returns the library that it has for a path, and descriptors are used again. So each
/// load spells the folder in its own way, with the bits of the file's inode as "/." and "/".
std::string unusedPath(int descriptor) {
  struct stat status;
  if (fstat(descriptor, &status))
    failToLoad(errno);
  std::string path = "/proc/self/fd";
  for (ino_t bits = status.st_ino; bits; bits >>= 1)
    path += bits & 1 ? "/." : "/";
  return path + "/" + std::to_string(descriptor);
}

} // namespace

Library::Library(std::string_view binary) {
  if (binary.empty())
    return;
  const Descriptor file(memfd_create("berth-kernels", MFD_CLOEXEC));
  if (file.number < 0)
    failToLoad(errno);
  while (!binary.empty()) {
    const ssize_t written = write(file.number, binary.data(), binary.size());
    if (written < 0 && errno != EINTR)
      failToLoad(errno);
    binary.remove_prefix(written < 0 ? 0 : written);
  }
  handle = dlopen(unusedPath(file.number).c_str(), RTLD_NOW);
  if (handle)
    return;
  // The loader tells what the system refused only in words.
  const std::string said = dlerror();
  for (int error : {EMFILE, ENFILE, ENOMEM})
    if (said.find(std::strerror(error)) != said.npos)
      failToLoad(error);
  if (said.find("failed to map segment") != said.npos)
    failToLoad(ENOMEM);
  const size_t reason = said.find(": ");
  throw Failure{BERTH_ARTIFACT_ERROR, "the compiled code doesn't load on this machine: " +
                                          said.substr(reason == said.npos ? 0 : reason + 2)};
}

Library::~Library() {
  if (handle)
    dlclose(handle);
}

void *Library::address(const std::string &symbol) const {
  if (void *found = handle ? dlsym(handle, symbol.c_str()) : nullptr)
    return found;
  throw Failure{BERTH_ARTIFACT_ERROR, "the compiled code lacks the function '" + symbol + "'"};
}

} // namespace berth
