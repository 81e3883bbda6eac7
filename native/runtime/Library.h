#ifndef BERTH_LIBRARY_H
#define BERTH_LIBRARY_H

#include <string>
#include <string_view>

namespace berth {

/// A shared library, loaded from its bytes with no file on any disk.
class Library {
public:
  /// No bytes stand for a library with no functions: a variant may have no kernels.
  explicit Library(std::string_view binary);
  ~Library();
  Library(const Library &) = delete;

  void *address(const std::string &symbol) const;

private:
  void *handle = nullptr;
};

} // namespace berth

#endif
