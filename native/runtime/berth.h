/* Runs Berth's artifacts on the CPU. It needs no Python, LLVM or MLIR.
 *
 * Any number of threads may use one session at once. An artifact holds native code: open only
 * those that you would trust as a program. */

#ifndef BERTH_H
#define BERTH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BERTH_API __attribute__((visibility("default")))

/* Later releases add functions, enumerators, and fields at the end of `berth_options` and
 * `berth_tensor_info`. Any other change raises this number, which is the library's soname too. */
#define BERTH_ABI_VERSION 1
#define BERTH_MAX_RANK 32
#define BERTH_ALIGNMENT 64

typedef enum berth_status {
  BERTH_OK = 0,
  BERTH_INPUT_ERROR = 1,    /* a wrong argument or shape, or an index out of range */
  BERTH_ARTIFACT_ERROR = 2, /* the artifact is unreadable or damaged, or doesn't fit this machine */
  BERTH_DEVICE_ERROR = 3,   /* the system refuses to load code */
  BERTH_OUT_OF_MEMORY = 4
} berth_status;

/* The numbers are those of ONNX's TensorProto.DataType. */
typedef int32_t berth_dtype;
enum {
  BERTH_FLOAT32 = 1,
  BERTH_UINT8 = 2,
  BERTH_INT8 = 3,
  BERTH_UINT16 = 4,
  BERTH_INT16 = 5,
  BERTH_INT32 = 6,
  BERTH_INT64 = 7,
  BERTH_BOOL = 9, /* a byte that is 0 or 1 */
  BERTH_FLOAT16 = 10,
  BERTH_FLOAT64 = 11,
  BERTH_UINT32 = 12,
  BERTH_UINT64 = 13,
  BERTH_BFLOAT16 = 16
  /* Types of 8 bits or fewer take one byte for each element. */
};

typedef enum berth_purpose {
  BERTH_WEIGHT = 0,  /* kept until the session is closed */
  BERTH_SCRATCH = 1, /* kept until the run ends */
  BERTH_STATE = 2    /* kept until the state is closed */
} berth_purpose;

/* Any thread may call these at any time. `allocate` returns a multiple of BERTH_ALIGNMENT, or NULL
 * if it has no room. */
typedef struct berth_allocator {
  void *context;
  void *(*allocate)(void *context, size_t nbytes, berth_purpose purpose);
  void (*free)(void *context, void *address);
} berth_allocator;

/* Start from BERTH_DEFAULT_OPTIONS. */
typedef struct berth_options {
  size_t struct_size;
  int32_t threads;           /* for one run, the caller's included; 0 means every usable core */
  berth_allocator allocator; /* without one, weights are mapped and scratch is kept between runs */
  int64_t seed;              /* for random ops; if negative, each session gets another */
} berth_options;

#define BERTH_DEFAULT_OPTIONS                                                                      \
  {                                                                                                \
    sizeof(berth_options), 0, {NULL, NULL, NULL}, -1                                               \
  }

/* An input or output. All of it lives as long as the session. */
typedef struct berth_tensor_info {
  const char *name;
  berth_dtype dtype;
  size_t element_size;
  size_t rank;
  const int64_t *shape;         /* -1 where each run decides */
  const char *const *dim_names; /* the model's names for those; otherwise "" */
  const int64_t *typical_shape; /* a run may have these sizes */
} berth_tensor_info;

/* Dense and row-major. `data` is aligned to an element, and faster if to BERTH_ALIGNMENT. */
typedef struct berth_tensor {
  void *data;
  size_t nbytes; /* of the memory at `data`, which may be more than the tensor needs */
  berth_dtype dtype;
  size_t rank;
  int64_t shape[BERTH_MAX_RANK];
} berth_tensor;

/* An output that a state keeps as the next run's input. These are their indices. */
typedef struct berth_pair {
  size_t input, output;
  int64_t growing_axis; /* starts with no rows; -1 for none. Other open axes are the batch */
} berth_pair;

typedef struct berth_session berth_session;
typedef struct berth_state berth_state;

/* The library's own BERTH_ABI_VERSION. */
BERTH_API uint32_t berth_abi_version(void);

/* Describes the last call that failed on this thread. Valid until the next one fails. */
BERTH_API const char *berth_last_error(void);

/* These check the whole artifact, and take the best of its targets that this CPU can run. `options`
 * may be NULL. A file stays mapped, so replace it rather than write into it; `data` is copied. */
BERTH_API berth_status berth_open(const char *path, const berth_options *options,
                                  berth_session **session);
BERTH_API berth_status berth_open_memory(const void *data, size_t nbytes,
                                         const berth_options *options, berth_session **session);

/* No run may be under way, and no state open. Does nothing for NULL. */
BERTH_API void berth_close(berth_session *session);

BERTH_API const char *berth_target(const berth_session *session);
BERTH_API size_t berth_input_count(const berth_session *session);
BERTH_API size_t berth_output_count(const berth_session *session);

/* NULL if there is no such input or output. */
BERTH_API const berth_tensor_info *berth_input(const berth_session *session, size_t index);
BERTH_API const berth_tensor_info *berth_output(const berth_session *session, size_t index);

/* The value of one of the model's `metadata_props`, or NULL. */
BERTH_API const char *berth_metadata(const berth_session *session, const char *key);

/* Says what a run would give: sets each output's type, shape and `nbytes`, and its `data` to NULL.
 * It reads only the inputs' types and shapes. */
BERTH_API berth_status berth_output_shapes(const berth_session *session, const berth_tensor *inputs,
                                           size_t input_count, berth_tensor *outputs,
                                           size_t output_count);

/* Takes all inputs and outputs, in the session's order, and sets each output's type and shape.
 *
 * An output whose `data` is NULL gets new memory, which you pass to `berth_free`. Any other is
 * written in place, and must overlap no input and no other output. If the run fails, `outputs` is
 * as it was, but the contents of your memory are undefined. Inputs are never written. */
BERTH_API berth_status berth_run(berth_session *session, const berth_tensor *inputs,
                                 size_t input_count, berth_tensor *outputs, size_t output_count);

/* For an output's `data` from `berth_run`, which may outlive the session. Does nothing for NULL. */
BERTH_API void berth_free(void *data);

/* A state keeps some outputs, such as a language model's cache, as the next run's inputs. With no
 * `pairs` it takes each input with `past` in its name, and the output that has `present` there.
 * What grows starts with no rows and has room for `capacity`; the rest starts as zeros. */
BERTH_API berth_status berth_state_open(berth_session *session, const berth_pair *pairs,
                                        size_t pair_count, int64_t capacity, int64_t batch,
                                        berth_state **state);

/* As `berth_run`, on the state's session. Leave the state's inputs as all zero bytes, or give one
 * to replace what it holds. Its outputs get a type and a shape, but no data. A run that fails
 * leaves the state as it was. Calls that share a state take turns. */
BERTH_API berth_status berth_state_run(berth_state *state, const berth_tensor *inputs,
                                       size_t input_count, berth_tensor *outputs,
                                       size_t output_count);

/* The rows of what grows, such as the tokens in a cache. */
BERTH_API int64_t berth_state_length(const berth_state *state);

/* Forgets all rows after the first `length`. What doesn't grow stays as it is. */
BERTH_API berth_status berth_state_truncate(berth_state *state, int64_t length);

/* Makes it as it was when it was new. */
BERTH_API berth_status berth_state_reset(berth_state *state);

/* Does nothing for NULL. */
BERTH_API void berth_state_close(berth_state *state);

#ifdef __cplusplus
}
#endif

#endif
