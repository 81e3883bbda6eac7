// What a `berth_state` is. python/berth/_runtime/state/ does the same on any device.

#ifndef BERTH_STATE_H
#define BERTH_STATE_H

#include "Session.h"

namespace berth {

/// One caller at a time.
class State {
public:
  /// With no pairs it takes the artifact's own.
  State(Session &session, Span<berth_pair> pairs, int64_t capacity, int64_t batch);

  int64_t length() const;
  void truncate(int64_t length);
  void reset();
  void run(const berth_tensor *given, berth_tensor *results);

private:
  using Shape = std::vector<int64_t>;

  /// A tensor that is the first rows of a dense one with `room` rows on its pair's growing axis.
  struct Contents {
    Shape shape;
    int64_t room = 0;
    Block block;
    size_t blockBytes = 0;
  };

  struct Store {
    Artifact::Pair pair;
    Contents held, spare;
  };

  int64_t rowsOf(const Store &store, const Shape &shape) const;
  void prepare(const Store &store, Contents &contents, const Shape &shape, int64_t room) const;
  void copyRows(const Store &store, const char *source, int64_t sourceRoom, Contents &copy) const;
  void layOut(Store &store, int64_t room) const;
  std::optional<int64_t> rowsInPlace(const Session::Bound &bound, const berth_tensor *given) const;
  void checkFits(const Store &store, const Shape &shape) const;

  Session &session;
  const int64_t capacity;
  std::vector<Store> stores;
};

} // namespace berth

#endif
