#include "Files.h"

#include "Failure.h"

#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace berth {

Descriptor::~Descriptor() {
  if (number >= 0)
    close(number);
}

Mapping::Mapping(const std::string &path) {
  auto failure = [&](int error) {
    return Failure{error == ENOMEM ? BERTH_OUT_OF_MEMORY : BERTH_ARTIFACT_ERROR,
                   "can't read " + path + ": " + describeError(error)};
  };
  // Opening a pipe would otherwise wait for its writer.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status;
  if (file.number < 0 || fstat(file.number, &status))
    throw failure(errno);
  if (!S_ISREG(status.st_mode))
    throw Failure{BERTH_ARTIFACT_ERROR, "can't read " + path + ": it is not a regular file"};
  if (!status.st_size)
    return;
  void *address = mmap(nullptr, status.st_size, PROT_READ, MAP_SHARED, file.number, 0);
  if (address == MAP_FAILED)
    throw failure(errno);
  bytes = {static_cast<char *>(address), size_t(status.st_size)};
}

Mapping::~Mapping() {
  if (!bytes.empty())
    munmap(const_cast<char *>(bytes.data()), bytes.size());
}

std::string describeError(int error) {
  const std::string text = std::strerror(error);
  if (error == EMFILE)
    return text + "; close some, or raise the limit (ulimit -n)";
  if (error == ENOMEM)
    return text + "; free some, or raise the limit on address space (ulimit -v)";
  return text;
}

std::string readText(const std::string &path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char piece[4096];
  for (ssize_t count; (count = read(file.number, piece, sizeof piece)) > 0;)
    text.append(piece, count);
  return text;
}

} // namespace berth
