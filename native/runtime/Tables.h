// Reads what python/berth/_runtime/tables.py writes: tables of records made of 64-bit words.

#ifndef BERTH_TABLES_H
#define BERTH_TABLES_H

#include "Failure.h"

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

namespace berth {

/// Consecutive records of another table, or bytes of the text.
struct Range {
  int64_t first, count;
};

/// Checks a fact that the writer guarantees.
inline void expect(bool holds, const char *what) {
  if (!holds)
    throw Failure{BERTH_ARTIFACT_ERROR, std::string("it has a malformed ") + what};
}

inline bool isIndex(int64_t index, int64_t count) { return 0 <= index && index < count; }

inline bool isWithin(Range range, int64_t count) {
  return range.first >= 0 && range.count >= 0 && range.count <= count - range.first;
}

template <typename Record> struct Span {
  const Record *first, *last;
  const Record *begin() const { return first; }
  const Record *end() const { return last; }
};

/// `isWithin(range, table.size())` must hold.
template <typename Record> Span<Record> slice(const std::vector<Record> &table, Range range) {
  return {table.data() + range.first, table.data() + range.first + range.count};
}

/// Each table is its number of bytes, then those bytes. The first holds the text of all others.
class TableReader {
public:
  explicit TableReader(std::string_view tables) : rest(tables), allText(bytes()) {}

  template <typename Record> std::vector<Record> table() {
    const std::string_view words = bytes();
    expect(words.size() % sizeof(Record) == 0, "table");
    std::vector<Record> records(words.size() / sizeof(Record));
    if (!words.empty())
      std::memcpy(records.data(), words.data(), words.size());
    return records;
  }

  template <typename Record> Record only() {
    const std::vector<Record> records = table<Record>();
    expect(records.size() == 1, "table");
    return records[0];
  }

  std::string_view text(Range range) const {
    expect(isWithin(range, allText.size()), "text");
    return allText.substr(range.first, range.count);
  }

  /// The next table as it is.
  std::string_view bytes() {
    uint64_t nbytes;
    expect(rest.size() >= sizeof nbytes, "table");
    std::memcpy(&nbytes, rest.data(), sizeof nbytes);
    rest.remove_prefix(sizeof nbytes);
    expect(nbytes <= rest.size(), "table");
    const std::string_view table = rest.substr(0, nbytes);
    rest.remove_prefix(nbytes);
    return table;
  }

private:
  std::string_view rest, allText;
};

} // namespace berth

#endif
