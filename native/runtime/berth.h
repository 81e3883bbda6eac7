#ifndef BERTH_H
#define BERTH_H

#ifdef __cplusplus
extern "C" {
#endif

#define BERTH_API __attribute__((visibility("default")))

typedef enum berth_status {
  BERTH_OK = 0,
  BERTH_INPUT_ERROR = 1,    /* a wrong argument or shape, or an index out of range */
  BERTH_ARTIFACT_ERROR = 2, /* the artifact is unreadable or damaged, or doesn't fit this machine */
  BERTH_DEVICE_ERROR = 3,   /* the system refuses to load code */
  BERTH_OUT_OF_MEMORY = 4
} berth_status;

/* Describes the last call that failed on this thread. Valid until the next one fails. */
BERTH_API const char *berth_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
