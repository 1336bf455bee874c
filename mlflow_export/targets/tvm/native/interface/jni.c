/* The native methods of Model.java, which has checked each buffer's type and size. */

#include <stdint.h>

#include "jni_tables.h"

#define EXPORT __attribute__((visibility("default")))

typedef struct model model;
model *MODEL(create)(int threads);
int MODEL(run)(model *, const void *const *inputs, void *const *outputs);
int MODEL(run_batch)(model *, int rows, const void *const *inputs, void *const *outputs);
const char *MODEL(reason)(const model *, int *row);
void MODEL(destroy)(model *);

/* jni.h comes only with a JDK or the NDK. The JNI specification fixes each function's index. */
typedef void (*const *const JNIEnv)(void);
typedef void *jobject;
#define JNI(index, result, ...) ((result (*)(JNIEnv *, __VA_ARGS__))(*env)[index])
#define DeleteLocalRef JNI(23, void, jobject)
#define GetObjectArrayElement JNI(173, jobject, jobject, int32_t)
#define NewByteArray JNI(176, jobject, int32_t)
#define GetLongArrayRegion JNI(204, void, jobject, int32_t, int32_t, int64_t *)
#define SetByteArrayRegion JNI(208, void, jobject, int32_t, int32_t, const void *)
#define SetIntArrayRegion JNI(211, void, jobject, int32_t, int32_t, const int *)
#define GetDirectBufferAddress JNI(230, void *, jobject)

/* Beside the run function's own statuses. The buffer's index is added to the first two. */
enum { MISALIGNED = 1 << 24, OVERLAPPING = 2 << 24, FAILED = 3 << 24 };

static jobject byte_array(JNIEnv *env, const void *content, int32_t size) {
  jobject bytes = NewByteArray(env, size);
  if (bytes) SetByteArrayRegion(env, bytes, 0, size, content);
  return bytes;
}

EXPORT jobject JAVA(nativeDescribe)(JNIEnv *env, jobject class) {
  (void)class;
  return byte_array(env, description, sizeof description);
}

/* As UTF-8, which NewStringUTF does not take. It sets `rows[0]`. */
EXPORT jobject JAVA(nativeReason)(JNIEnv *env, jobject class, int64_t handle, jobject rows) {
  (void)class, (void)handle;
  int row = 0, size = 0;
#if GIVES_REASONS
  const char *reason = MODEL(reason)((model *)(uintptr_t)handle, &row);
#else
  const char *reason = "";
#endif
  while (reason && reason[size]) size++;
  SetIntArrayRegion(env, rows, 0, 1, &row);
  return byte_array(env, reason ? reason : "", size);
}

EXPORT int64_t JAVA(nativeCreate)(JNIEnv *env, jobject class, int32_t threads) {
  (void)env, (void)class;
  return (int64_t)(uintptr_t)MODEL(create)(threads);
}

EXPORT void JAVA(nativeDestroy)(JNIEnv *env, jobject class, int64_t handle) {
  (void)env, (void)class;
  MODEL(destroy)((model *)(uintptr_t)handle);
}

/* What `count` in the tables becomes for so many rows; a negative number means those of `run`. */
static uintptr_t scaled(uintptr_t count, int32_t rows) {
  return rows < 0 ? count : count / (ROWS ? ROWS : 1) * (uintptr_t)rows;
}

static int overlap(void *const *addresses, int a, int b, int32_t rows) {
  uintptr_t first = (uintptr_t)addresses[a], second = (uintptr_t)addresses[b];
  return first < second + scaled(buffer_specs[b].bytes, rows) &&
         second < first + scaled(buffer_specs[a].bytes, rows);
}

/* A buffer of strings starts with an int64 for each: its offset in the buffer, or 0 for null. */
static void point_at_strings(char *buffer, uintptr_t count) {
  for (uintptr_t n = 0; n < count; n++) {
    int64_t offset;
    __builtin_memcpy(&offset, buffer + n * sizeof offset, sizeof offset);
    const char *text = offset ? buffer + offset : 0;
    __builtin_memcpy(buffer + n * sizeof text, &text, sizeof text);
  }
}

/* Sets the addresses of the buffers from `first` on, or returns what is wrong with one.
 * `buffers` holds the inputs and then the outputs, all direct; `offsets` are in bytes. */
static int32_t locate(JNIEnv *env, int first, int32_t rows, jobject buffers, jobject offsets,
                      void **addresses) {
  for (int i = first; i < BUFFER_COUNT; i++) {
    int64_t offset;
    GetLongArrayRegion(env, offsets, i, 1, &offset);
    jobject buffer = GetObjectArrayElement(env, buffers, i);
    char *start = GetDirectBufferAddress(env, buffer);
    DeleteLocalRef(env, buffer);
    if (!start && buffer_specs[i].bytes) return FAILED;
    addresses[i] = (void *)((uintptr_t)start + (uintptr_t)offset);
    if ((uintptr_t)addresses[i] & (buffer_specs[i].alignment - 1)) return MISALIGNED + i;
    point_at_strings(addresses[i], scaled(buffer_specs[i].strings, rows));
  }
  for (int output = INPUT_COUNT; output < BUFFER_COUNT; output++)
    for (int other = first; other < output; other++)
      if (overlap(addresses, output, other, rows)) return OVERLAPPING + output;
  return 0;
}

EXPORT int32_t JAVA(nativeRun)(JNIEnv *env, jobject class, int64_t handle, int32_t rows,
                               jobject buffers, jobject offsets) {
  (void)class;
  void *addresses[BUFFER_COUNT];
  int32_t status = locate(env, 0, rows, buffers, offsets, addresses);
  if (status) return status;
  const void *const *inputs = (const void *const *)addresses;
#if ROWS
  if (rows >= 0)
    return MODEL(run_batch)((model *)(uintptr_t)handle, rows, inputs, addresses + INPUT_COUNT);
#endif
  return MODEL(run)((model *)(uintptr_t)handle, inputs, addresses + INPUT_COUNT);
}

#if TAKES_TEXT
#include "../text/jni_text.h"
#endif

#if TAKES_FRAMES
#include "../frames/jni_frames.h"
#endif
