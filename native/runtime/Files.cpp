#include "Files.h"

#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <unistd.h>

namespace berth {

Descriptor::~Descriptor() {
  if (number >= 0)
    close(number);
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
