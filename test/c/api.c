/* Tests the C API from C. It takes the path of the artifact that test_c_api.py compiles:
 * y[i] = table[ids[i]] @ weight, negated or rectified, with n from 0 to 100 ids. */

#include "check.h"

#include <pthread.h>

enum { MOST_IDS = 100, WIDTH = 16, THREADS = 4 };

static const char *path;

typedef struct {
  int64_t ids[MOST_IDS + 1];
  uint8_t negate;
  berth_tensor tensors[2];
} Feed;

static berth_tensor *feed_of(Feed *feed, int count, int negate) {
  for (int i = 0; i < count; ++i)
    feed->ids[i] = (7 * i + count) % 10;
  feed->negate = negate;
  feed->tensors[0] = (berth_tensor){feed->ids, sizeof feed->ids, BERTH_INT64, 1, {count}};
  feed->tensors[1] = (berth_tensor){&feed->negate, 1, BERTH_BOOL, 0, {0}};
  return feed->tensors;
}

static void check_result(const Feed *feed, const berth_tensor *y) {
  CHECK(y->dtype == BERTH_FLOAT32 && y->rank == 2);
  CHECK(y->shape[0] == feed->tensors[0].shape[0] && y->shape[1] == WIDTH);
  for (int i = 0; i < y->shape[0] * WIDTH; ++i) {
    int sum = 0;
    for (int k = 0; k < 8; ++k)
      sum += (8 * feed->ids[i / WIDTH] + k) % 7 * ((WIDTH * k + i % WIDTH) % 5 - 2);
    CHECK(((float *)y->data)[i] == (feed->negate ? -sum : sum > 0 ? sum : 0));
  }
}

static void run_and_check(berth_session *session, int count, int negate) {
  Feed feed;
  berth_tensor y = {0};
  CHECK(berth_run(session, feed_of(&feed, count, negate), 2, &y, 1) == BERTH_OK);
  CHECK(y.nbytes == sizeof(float) * WIDTH * count);
  check_result(&feed, &y);
  berth_free(y.data);
}

static void describes_the_model(berth_session *session) {
  CHECK(berth_abi_version() == BERTH_ABI_VERSION);
  CHECK(berth_input_count(session) == 2 && berth_output_count(session) == 1);
  CHECK(!berth_input(session, 2) && !berth_output(session, 1));
  const berth_tensor_info *ids = berth_input(session, 0), *y = berth_output(session, 0);
  CHECK(!strcmp(ids->name, "ids") && ids->dtype == BERTH_INT64 && ids->element_size == 8);
  CHECK(ids->rank == 1 && ids->shape[0] == -1 && ids->typical_shape[0] == 5);
  CHECK(y->rank == 2 && y->shape[1] == WIDTH && y->typical_shape[0] == 5);
  CHECK(!strcmp(y->dim_names[0], "n") && !strcmp(y->dim_names[1], ""));
  CHECK(!strcmp(berth_metadata(session, "alphabet"), "abc") && !berth_metadata(session, "other"));
}

static void writes_to_the_callers_memory(berth_session *session) {
  Feed feed;
  float memory[10 * WIDTH + 1];
  berth_tensor y;
  CHECK(berth_output_shapes(session, feed_of(&feed, 10, 1), 2, &y, 1) == BERTH_OK);
  CHECK(!y.data && y.nbytes == 10 * WIDTH * sizeof(float) && y.shape[0] == 10);
  y.data = memory;
  for (int count = 10; count >= 0; count -= 5) {
    memory[count * WIDTH] = 42;
    CHECK(berth_run(session, feed_of(&feed, count, 1), 2, &y, 1) == BERTH_OK);
    CHECK(y.data == memory && memory[count * WIDTH] == 42);
    check_result(&feed, &y);
  }
  feed_of(&feed, 11, 1);
  CHECK_FAILS(berth_run(session, feed.tensors, 2, &y, 1), BERTH_INPUT_ERROR, "'y' has 640 bytes");
  y.data = feed.ids;
  feed_of(&feed, 1, 1);
  CHECK_FAILS(berth_run(session, feed.tensors, 2, &y, 1), BERTH_INPUT_ERROR, "with input 'ids'");
  y.data = (char *)memory + 1;
  CHECK_FAILS(berth_run(session, feed.tensors, 2, &y, 1), BERTH_INPUT_ERROR, "not aligned");
}

static void refuses_bad_inputs(berth_session *session) {
  Feed feed;
  berth_tensor y = {0};
#define CHECK_REFUSED(change, text)                                                                \
  feed_of(&feed, 3, 0);                                                                            \
  change;                                                                                          \
  CHECK_FAILS(berth_run(session, feed.tensors, 2, &y, 1), BERTH_INPUT_ERROR, text);                \
  CHECK(!y.data)
  CHECK_REFUSED(feed.ids[2] = 10, "'Gather_0' met an index that is out of range");
  CHECK_REFUSED(feed.tensors[0].shape[0] = MOST_IDS + 1, "'n' is 101 in input 'ids'");
  CHECK_REFUSED(feed.tensors[0].shape[0] = -1, "negative");
  CHECK_REFUSED(feed.tensors[0].rank = 2, "has rank 2, not 1");
  CHECK_REFUSED(feed.tensors[0].rank = 1000, "BERTH_MAX_RANK");
  CHECK_REFUSED(feed.tensors[0].dtype = BERTH_INT32, "has the dtype 6");
  CHECK_REFUSED(feed.tensors[0].nbytes = 23, "its shape needs 24");
  CHECK_REFUSED(feed.tensors[0].data = NULL, "has 0 bytes");
  CHECK_REFUSED(feed.negate = 2, "neither 0 nor 1");
  CHECK_FAILS(berth_run(session, feed.tensors, 1, &y, 1), BERTH_INPUT_ERROR, "has 2 inputs");
  CHECK_FAILS(berth_run(session, NULL, 2, &y, 1), BERTH_INPUT_ERROR, "NULL");
  CHECK_FAILS(berth_run(NULL, feed.tensors, 2, &y, 1), BERTH_INPUT_ERROR, "NULL");
}

static void *run_every_size(void *session) {
  for (int count = 0; count <= MOST_IDS; ++count)
    run_and_check(session, count, count % 3 == 0);
  CHECK(!*berth_last_error()); /* the main thread's errors are its own */
  return NULL;
}

static void serves_threads(berth_session *session) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; ++i)
    CHECK(!pthread_create(&threads[i], NULL, run_every_size, session));
  for (int i = 0; i < THREADS; ++i)
    pthread_join(threads[i], NULL);
}

typedef struct {
  int allowed, live, calls[2];
} Counts;

static void *counted_allocate(void *context, size_t nbytes, berth_purpose purpose) {
  Counts *counts = context;
  void *address;
  if (counts->allowed-- <= 0 || posix_memalign(&address, BERTH_ALIGNMENT, nbytes))
    return NULL;
  ++counts->live;
  ++counts->calls[purpose];
  return memset(address, 0xFF, nbytes);
}

static void counted_free(void *context, void *address) {
  --((Counts *)context)->live;
  free(address);
}

static void uses_the_callers_allocator(void) {
  Counts counts = {.allowed = 1};
  berth_options options = BERTH_DEFAULT_OPTIONS;
  options.allocator = (berth_allocator){&counts, counted_allocate, counted_free};
  berth_session *session;
  CHECK_FAILS(berth_open(path, &options, &session), BERTH_OUT_OF_MEMORY, "allocator has no room");
  CHECK(!session && counts.live == 0);

  counts = (Counts){.allowed = 3};
  CHECK(berth_open(path, &options, &session) == BERTH_OK);
  run_and_check(session, 9, 0);
  CHECK(counts.calls[BERTH_WEIGHT] == 2 && counts.calls[BERTH_SCRATCH] == 1 && counts.live == 2);
  Feed feed;
  berth_tensor y = {0};
  CHECK(berth_run(session, feed_of(&feed, 9, 0), 2, &y, 1) == BERTH_OUT_OF_MEMORY);
  counts.allowed = 1;
  run_and_check(session, 9, 0);
  berth_close(session);
  CHECK(counts.live == 0);
}

static void opens_memory_and_refuses_damage(void) {
  enum { ROOM = 1 << 22 };
  FILE *file = fopen(path, "rb");
  char *memory = malloc(ROOM), *data = memory + 1; /* any alignment will do */
  const size_t nbytes = fread(data, 1, ROOM - 1, file);
  fclose(file);
  berth_session *session;
  CHECK_FAILS(berth_open_memory(data, nbytes - 1, NULL, &session), BERTH_ARTIFACT_ERROR, "cut");
  data[200] ^= 1;
  CHECK_FAILS(berth_open_memory(data, nbytes, NULL, &session), BERTH_ARTIFACT_ERROR, "checksum");
  data[200] ^= 1;
  CHECK_FAILS(berth_open_memory(NULL, 0, NULL, &session), BERTH_ARTIFACT_ERROR, "not a Berth");
  CHECK_FAILS(berth_open("/", NULL, &session), BERTH_ARTIFACT_ERROR, "not a regular file");
  CHECK_FAILS(berth_open(path, &(berth_options){0}, &session), BERTH_INPUT_ERROR, "DEFAULT");
  CHECK(berth_open_memory(data, nbytes, NULL, &session) == BERTH_OK);
  memset(data, 0, nbytes);
  free(memory);
  run_and_check(session, 3, 1);
  berth_close(session);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  path = argv[1];
  berth_options options = BERTH_DEFAULT_OPTIONS;
  options.threads = 3;
  berth_session *session;
  CHECK(berth_open(path, &options, &session) == BERTH_OK);
  describes_the_model(session);
  writes_to_the_callers_memory(session);
  refuses_bad_inputs(session);
  serves_threads(session);
  uses_the_callers_allocator();
  opens_memory_and_refuses_damage();
  puts(berth_target(session));
  berth_close(session);
  return 0;
}
