/* The native methods of Model.java, which has checked each buffer's type and size. */

#include <stdint.h>

#include "jni_tables.h"

#define EXPORT __attribute__((visibility("default")))

typedef struct model model;
model *MODEL(create)(int threads);
int MODEL(run)(model *, const void *const *inputs, void *const *outputs);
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
#define GetDirectBufferAddress JNI(230, void *, jobject)

/* Beside the run function's own statuses. The buffer's index is added to the first two. */
enum { MISALIGNED = 1 << 24, OVERLAPPING = 2 << 24, FAILED = 3 << 24 };

EXPORT jobject JAVA(nativeDescribe)(JNIEnv *env, jobject class) {
  (void)class;
  jobject bytes = NewByteArray(env, sizeof description);
  if (bytes) SetByteArrayRegion(env, bytes, 0, sizeof description, description);
  return bytes;
}

EXPORT int64_t JAVA(nativeCreate)(JNIEnv *env, jobject class, int32_t threads) {
  (void)env, (void)class;
  return (int64_t)(uintptr_t)MODEL(create)(threads);
}

EXPORT void JAVA(nativeDestroy)(JNIEnv *env, jobject class, int64_t handle) {
  (void)env, (void)class;
  MODEL(destroy)((model *)(uintptr_t)handle);
}

static int overlap(void *const *addresses, int a, int b) {
  uintptr_t first = (uintptr_t)addresses[a], second = (uintptr_t)addresses[b];
  return first < second + buffer_specs[b].bytes && second < first + buffer_specs[a].bytes;
}

/* `buffers` holds the inputs and then the outputs, all direct; `offsets` are in bytes. */
EXPORT int32_t JAVA(nativeRun)(JNIEnv *env, jobject class, int64_t handle, jobject buffers,
                               jobject offsets) {
  (void)class;
  void *addresses[BUFFER_COUNT];
  for (int i = 0; i < BUFFER_COUNT; i++) {
    int64_t offset;
    GetLongArrayRegion(env, offsets, i, 1, &offset);
    jobject buffer = GetObjectArrayElement(env, buffers, i);
    char *start = GetDirectBufferAddress(env, buffer);
    DeleteLocalRef(env, buffer);
    if (!start && buffer_specs[i].bytes) return FAILED;
    addresses[i] = (void *)((uintptr_t)start + (uintptr_t)offset);
    if ((uintptr_t)addresses[i] & (buffer_specs[i].alignment - 1)) return MISALIGNED + i;
  }
  for (int output = INPUT_COUNT; output < BUFFER_COUNT; output++)
    for (int other = 0; other < output; other++)
      if (overlap(addresses, output, other)) return OVERLAPPING + output;
  return MODEL(run)((model *)(uintptr_t)handle, (const void *const *)addresses,
                    addresses + INPUT_COUNT);
}
