/* Opens seeded mutations of an artifact: mutate ARTIFACT COUNT. Each must give a result or an
 * error.
 *
 * Half of them change `program.bin` and then mend its checksum, so that they reach the parser. Such
 * a plan is bound but not run, since a forged artifact may do anything once it runs. */

#include <berth.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROOM = 1 << 24, MOST_TENSORS = 8, NAME_AT = 30, SIZE_AT = 22 };

uint64_t test_checksum(const char *data, size_t nbytes); /* in checksum.cpp */

static uint64_t state;

static uint64_t below(uint64_t bound) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (state >> 20) % bound;
}

static void change_word(char *at) {
  static const int64_t extremes[] = {0, 1, -1, INT64_MAX, INT64_MIN, INT32_MAX, 1ll << 40};
  uint64_t word;
  memcpy(&word, at, sizeof word);
  const uint64_t choices[] = {extremes[below(7)], word + below(17) - 8, below(40),
                              word ^ 1ull << below(64)};
  memcpy(at, &choices[below(4)], sizeof word);
}

static size_t random_header(const char *data, size_t nbytes) {
  size_t at = below(nbytes - 4);
  while (at && memcmp(data + at, "PK\3\4", 4))
    --at;
  return at;
}

static void forge(char *data, size_t nbytes) {
  char *header = data + nbytes - 64;
  while (memcmp(header, "PK\3\4", 4) || memcmp(header + NAME_AT, "program.bin", 11))
    --header;
  uint32_t size;
  uint64_t text_bytes;
  char *tables = header + NAME_AT + 11;
  memcpy(&size, header + SIZE_AT, sizeof size);
  memcpy(&text_bytes, tables, sizeof text_bytes);
  size -= 8;
  /* Words are in step with the end of the program's text, or with the end of the last plan. */
  for (int changes = 1 + below(3); changes; --changes) {
    const size_t offset = 8 * below((size - text_bytes) / 8);
    change_word(below(2) ? tables + text_bytes + offset : tables + size - 8 - offset);
  }
  const uint64_t checksum = test_checksum(tables, size);
  memcpy(tables + size, &checksum, sizeof checksum);
}

static berth_status use(berth_session *session, int may_run) {
  static int64_t zeros[1024];
  berth_tensor inputs[MOST_TENSORS] = {0}, outputs[MOST_TENSORS] = {0};
  const size_t input_count = berth_input_count(session), output_count = berth_output_count(session);
  if (input_count > MOST_TENSORS || output_count > MOST_TENSORS)
    return BERTH_INPUT_ERROR;
  for (size_t i = 0; i < input_count; ++i) {
    const berth_tensor_info *info = berth_input(session, i);
    inputs[i] = (berth_tensor){zeros, sizeof zeros, info->dtype, info->rank, {0}};
    for (size_t axis = 0; axis < info->rank; ++axis)
      inputs[i].shape[axis] = below(4) ? info->typical_shape[axis] : (int64_t)1 << below(63);
  }
  const berth_status status =
      may_run ? berth_run(session, inputs, input_count, outputs, output_count)
              : berth_output_shapes(session, inputs, input_count, outputs, output_count);
  for (size_t i = 0; i < output_count; ++i)
    berth_free(outputs[i].data);
  return status;
}

int main(int argc, char **argv) {
  FILE *file = argc == 3 ? fopen(argv[1], "rb") : NULL;
  if (!file)
    return 2;
  static char original[ROOM];
  const size_t whole = fread(original, 1, ROOM, file);
  fclose(file);
  berth_options options = BERTH_DEFAULT_OPTIONS;
  options.threads = 1;
  int refused = 0, malformed = 0, worked = 0;
  for (int seed = 0; seed < atoi(argv[2]); ++seed) {
    state = seed * 0x9E3779B97F4A7C15u;
    const int is_forged = seed % 2;
    const size_t nbytes = is_forged || below(8) ? whole : 200 + below(whole - 200);
    char *data = memcpy(malloc(nbytes), original, nbytes); /* exact, for the sanitizer's sake */
    if (is_forged) {
      forge(data, nbytes);
    } else {
      const size_t at = below(2) ? random_header(data, nbytes) + below(64) : below(nbytes);
      change_word(data + (at < nbytes - 8 ? at : nbytes - 8));
    }
    berth_session *session;
    berth_status status = berth_open_memory(data, nbytes, &options, &session);
    free(data);
    if (status == BERTH_OK)
      status = use(session, !is_forged);
    berth_close(session);
    if (status != BERTH_OK && !*berth_last_error())
      return 1;
    ++*(status == BERTH_OK                        ? &worked
        : strstr(berth_last_error(), "malformed") ? &malformed
                                                  : &refused);
  }
  printf("%d worked, %d had malformed tables, %d were otherwise refused\n", worked, malformed,
         refused);
  return 0;
}
