/* Tests states from C. It takes the path of the artifact that test_c_api.py compiles:
 * present = concat(past, table[ids]), sums = each batch row's sum of that, next = h + sums,
 * and seen = h.
 * The table is 0, 1, ... 9. */

#include "check.h"

enum { IDS, PAST, H, INPUTS };
enum { SUMS, PRESENT, NEXT, SEEN, OUTPUTS };

static berth_tensor inputs[INPUTS], outputs[OUTPUTS];
static int64_t ids[2 * 8];
static float sums[2], next[2], seen[2], zeros[2];

/* Batch row 0 gets `count` times the id, and row 1 as many ones. */
static berth_status step(berth_state *state, int count, int id) {
  for (int i = 0; i < 2 * count; ++i)
    ids[i] = i < count ? id : 1;
  inputs[IDS] = (berth_tensor){ids, sizeof ids, BERTH_INT64, 2, {2, count}};
  outputs[SUMS] = (berth_tensor){sums, sizeof sums, 0, 0, {0}};
  outputs[NEXT] = (berth_tensor){next, sizeof next, 0, 0, {0}};
  outputs[SEEN] = (berth_tensor){seen, sizeof seen, 0, 0, {0}};
  return berth_state_run(state, inputs, INPUTS, outputs, OUTPUTS);
}

static void check_step(berth_state *state, int count, int id, int sum, int length) {
  CHECK(step(state, count, id) == BERTH_OK);
  CHECK(sums[0] == sum && sums[1] == length && berth_state_length(state) == length);
  CHECK(!outputs[PRESENT].data && outputs[PRESENT].shape[1] == length);
}

static void a_cache_grows(berth_session *session) {
  berth_state *state;
  CHECK(berth_state_open(session, NULL, 0, 6, 2, &state) == BERTH_OK);
  inputs[H] = (berth_tensor){zeros, sizeof zeros, BERTH_FLOAT32, 1, {2}};
  check_step(state, 3, 5, 15, 3);
  CHECK_FAILS(step(state, 4, 5), BERTH_INPUT_ERROR, "7 rows, but the state's capacity is 6");
  CHECK_FAILS(step(state, 1, 10), BERTH_INPUT_ERROR, "out of range");
  check_step(state, 1, 2, 17, 4);
  CHECK_FAILS(berth_state_truncate(state, 5), BERTH_INPUT_ERROR, "length 4 to 5");
  CHECK(berth_state_truncate(state, 2) == BERTH_OK);
  check_step(state, 4, 3, 22, 6);

  float past[] = {7, 9, 1, 1};
  inputs[PAST] = (berth_tensor){past, sizeof past, BERTH_FLOAT32, 2, {2, 2}};
  check_step(state, 1, 4, 20, 3);
  inputs[PAST] = (berth_tensor){0};
  check_step(state, 2, 6, 32, 5);
  CHECK(berth_state_reset(state) == BERTH_OK);
  check_step(state, 1, 8, 8, 1);
  berth_state_close(state);
}

static void a_recurrent_pair_takes_turns(berth_session *session) {
  berth_state *state;
  const berth_pair pairs[] = {{PAST, PRESENT, 1}, {H, NEXT, -1}};
  CHECK(berth_state_open(session, pairs, 2, 6, 2, &state) == BERTH_OK);
  inputs[H] = (berth_tensor){0};
  check_step(state, 1, 5, 5, 1);
  CHECK(step(state, 1, 10) == BERTH_INPUT_ERROR);
  check_step(state, 1, 2, 7, 2);
  check_step(state, 1, 0, 7, 3);
  CHECK(seen[0] == 5 + 7 && seen[1] == 1 + 2);
  CHECK(berth_state_reset(state) == BERTH_OK);
  check_step(state, 1, 3, 3, 1);
  CHECK(seen[0] == 0 && seen[1] == 0);
  berth_state_close(state);
}

static void refuses_bad_pairs(berth_session *session) {
  berth_state *state;
  const berth_pair pairs[] = {
      {H, NEXT, -1}, {H, SUMS, -1}, {IDS, SUMS, -1}, {H, NEXT, 1}, {9, 0, 0}};
  CHECK_FAILS(berth_state_open(session, pairs, 2, 6, 2, &state), BERTH_INPUT_ERROR, "the same");
  CHECK_FAILS(berth_state_open(session, pairs + 2, 1, 6, 2, &state), BERTH_INPUT_ERROR, "type");
  CHECK_FAILS(berth_state_open(session, pairs + 3, 1, 6, 2, &state), BERTH_INPUT_ERROR, "axis");
  CHECK_FAILS(berth_state_open(session, pairs + 4, 1, 6, 2, &state), BERTH_INPUT_ERROR, "lacks");
  CHECK(berth_state_open(session, NULL, 0, INT64_MAX, 2, &state) == BERTH_OUT_OF_MEMORY && !state);
}

int main(int argc, char **argv) {
  berth_session *session;
  CHECK(argc == 2 && berth_open(argv[1], NULL, &session) == BERTH_OK);
  a_cache_grows(session);
  a_recurrent_pair_takes_turns(session);
  refuses_bad_pairs(session);
  berth_close(session);
  return 0;
}
