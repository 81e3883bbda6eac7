/* Runs an artifact on zeros, at its typical sizes, and prints each output's name and shape.
 *
 *     cc run.c $(pkg-config --cflags --libs berth) -o run
 *     ./run model.berth
 */

#include <berth.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void check(berth_status status) {
  if (status != BERTH_OK) {
    fprintf(stderr, "error: %s\n", berth_last_error());
    exit(1);
  }
}

static void *zeros(size_t count, size_t size) {
  void *memory = calloc(count + 1, size);
  if (!memory) {
    perror("error");
    exit(1);
  }
  return memory;
}

static berth_tensor typical_input(const berth_tensor_info *info) {
  berth_tensor input = {.dtype = info->dtype, .rank = info->rank, .nbytes = info->element_size};
  for (size_t axis = 0; axis < info->rank; ++axis) {
    input.shape[axis] = info->typical_shape[axis];
    input.nbytes *= input.shape[axis];
  }
  input.data = zeros(input.nbytes, 1);
  return input;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s ARTIFACT\n", argv[0]);
    return 2;
  }
  berth_session *session;
  check(berth_open(argv[1], NULL, &session));

  const size_t input_count = berth_input_count(session), output_count = berth_output_count(session);
  berth_tensor *inputs = zeros(input_count, sizeof *inputs);
  for (size_t i = 0; i < input_count; ++i)
    inputs[i] = typical_input(berth_input(session, i));

  /* Their `data` is NULL, so the run allocates them. */
  berth_tensor *outputs = zeros(output_count, sizeof *outputs);
  check(berth_run(session, inputs, input_count, outputs, output_count));

  for (size_t i = 0; i < output_count; ++i) {
    printf("%s [", berth_output(session, i)->name);
    for (size_t axis = 0; axis < outputs[i].rank; ++axis)
      printf("%s%" PRId64, axis ? ", " : "", outputs[i].shape[axis]);
    printf("]\n");
    berth_free(outputs[i].data);
  }
  for (size_t i = 0; i < input_count; ++i)
    free(inputs[i].data);
  free(inputs);
  free(outputs);
  berth_close(session);
  return 0;
}
