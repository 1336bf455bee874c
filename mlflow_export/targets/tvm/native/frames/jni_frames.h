/* The native methods for frames. A part of jni.c. */

#define GetIntArrayRegion JNI(203, void, jobject, int32_t, int32_t, int *)
#define SetFloatArrayRegion JNI(213, void, jobject, int32_t, int32_t, const float *)

#include "frame.h"

int MODEL(run_frame)(model *, const mlx_frame *, void *const *outputs);
int MODEL(frame_region)(const mlx_frame *, float *region);

/* Frame.java lays out `numbers`. The first of `buffers`, which is the input's, is not read. */
EXPORT int32_t JAVA(nativeRunFrame)(JNIEnv *env, jobject class, int64_t handle, jobject planes,
                                    jobject numbers, jobject buffers, jobject offsets) {
  (void)class;
  void *addresses[BUFFER_COUNT];
  int status = locate(env, INPUT_COUNT, -1, buffers, offsets, addresses), given[4][4];
  if (status) return status;
  GetIntArrayRegion(env, numbers, 0, 16, (int *)given);
  mlx_frame frame = {given[0][0], given[0][1], given[0][2], given[0][3], {{0}}};
  for (int n = 0; n < (frame.format == MLX_YUV ? 3 : 1); n++) {
    const int *own = given[n + 1];
    jobject plane = GetObjectArrayElement(env, planes, n);
    const char *start = GetDirectBufferAddress(env, plane);
    DeleteLocalRef(env, plane);
    if (!start) return own[1] ? FAILED : MLX_FRAME_TOO_SHORT;
    frame.planes[n] = (mlx_plane){start + own[0], (size_t)own[1], own[2], own[3]};
  }
  return MODEL(run_frame)((model *)(uintptr_t)handle, &frame, addresses + INPUT_COUNT);
}

EXPORT int32_t JAVA(nativeRegion)(JNIEnv *env, jobject class, int32_t width, int32_t height,
                                  int32_t rotation, jobject region) {
  (void)class;
  float edges[4];
  mlx_frame frame = {.width = width, .height = height, .rotation = rotation};
  int status = MODEL(frame_region)(&frame, edges);
  if (!status) SetFloatArrayRegion(env, region, 0, 4, edges);
  return status;
}
