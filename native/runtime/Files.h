#ifndef BERTH_FILES_H
#define BERTH_FILES_H

#include <string>
#include <string_view>

namespace berth {

/// Closes a file descriptor, unless that is negative.
struct Descriptor {
  explicit Descriptor(int number) : number(number) {}
  ~Descriptor();
  Descriptor(const Descriptor &) = delete;

  const int number;
};

/// An artifact's bytes, read-only. It holds no descriptor.
struct Mapping {
  explicit Mapping(const std::string &path);
  ~Mapping();
  Mapping(const Mapping &) = delete;

  std::string_view bytes;
};

/// An `errno` in words, with the limit to raise if one was met.
std::string describeError(int error);

/// A small file of /proc or /sys; empty if it can't be read.
std::string readText(const std::string &path);

} // namespace berth

#endif
