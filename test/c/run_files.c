/* run_files ARTIFACT INPUTS OUTPUTS. A file holds each tensor's `berth_tensor`, then its bytes. */

#include <berth.h>

#include <stdio.h>
#include <stdlib.h>

static void check(berth_status status) {
  if (status != BERTH_OK) {
    fputs(berth_last_error(), stderr);
    exit(10 + status);
  }
}

int main(int argc, char **argv) {
  FILE *source = argc == 4 ? fopen(argv[2], "rb") : NULL;
  FILE *results = source ? fopen(argv[3], "wb") : NULL;
  if (!results)
    return 2;
  berth_options options = BERTH_DEFAULT_OPTIONS;
  options.threads = 2;
  options.seed = 7;
  berth_session *session;
  check(berth_open(argv[1], &options, &session));
  const size_t input_count = berth_input_count(session), output_count = berth_output_count(session);
  berth_tensor *inputs = calloc(input_count + output_count, sizeof *inputs);
  berth_tensor *outputs = inputs + input_count;
  for (berth_tensor *input = inputs; input < outputs; ++input) {
    if (!fread(input, sizeof *input, 1, source))
      return 2;
    input->data = malloc(input->nbytes + 1);
    if (fread(input->data, 1, input->nbytes, source) != input->nbytes)
      return 2;
  }
  check(berth_run(session, inputs, input_count, outputs, output_count));
  for (berth_tensor *output = outputs; output < outputs + output_count; ++output) {
    fwrite(output, sizeof *output, 1, results);
    fwrite(output->data, 1, output->nbytes, results);
    berth_free(output->data);
  }
  for (berth_tensor *input = inputs; input < outputs; ++input)
    free(input->data);
  free(inputs);
  berth_close(session);
  fclose(source);
  return fclose(results);
}
