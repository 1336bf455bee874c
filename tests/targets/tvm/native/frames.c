/* Prepares the frames on standard input, each plane in memory of exactly its size. A request is
 * whether to use threads, mlx_resizing, a frame's four numbers, and three planes: size, strides and
 * bytes. A frame is prepared twice. The answer is the status, the allocations of the second time,
 * the region and the image. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frames.h"

static int allocations;
int __real_posix_memalign(void **, size_t, size_t);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
  allocations++;
  return __real_posix_memalign(memory, alignment, size);
}

static void receive(void *to, size_t bytes) {
  if (bytes && fread(to, bytes, 1, stdin) != 1) abort();
}

int main(void) {
  mlx_pool *pools[] = {mlx_pool_open(1, 0), mlx_pool_open(3, 0)};
  mlx_resizing plan, last = {0};
  void *memory = NULL;
  for (int is_shared; fread(&is_shared, sizeof is_shared, 1, stdin) == 1;) {
    mlx_frame frame;
    receive(&plan, sizeof plan);
    receive(&frame, 4 * sizeof(int));
    if (memcmp(&plan, &last, sizeof plan)) free(memory), memory = NULL, last = plan;
    for (int n = 0; n < 3; n++) {
      int numbers[3];
      receive(numbers, sizeof numbers);
      void *data = malloc((size_t)numbers[0]);
      receive(data, (size_t)numbers[0]);
      frame.planes[n] = (mlx_plane){data, (size_t)numbers[0], numbers[1], numbers[2]};
    }
    size_t bytes = (size_t)(plan.size[0] * plan.size[1] * plan.channels);
    uint8_t *image = calloc(bytes, 1);
    float region[4] = {0};
    mlx_frame_prepare(&plan, &frame, pools[is_shared], &memory, NULL);
    allocations = 0;
    int status = mlx_frame_prepare(&plan, &frame, pools[is_shared], &memory, image);
    if (!status && memcmp(image, mlx_frame_image(memory), bytes)) abort();
    mlx_frame_region(&plan, &frame, region);
    fwrite((int[]){status, allocations}, sizeof(int), 2, stdout);
    fwrite(region, sizeof region, 1, stdout);
    fwrite(image, bytes, 1, stdout);
    free(image);
    for (int n = 0; n < 3; n++) free((void *)frame.planes[n].data);
  }
  free(memory);
  mlx_pool_close(pools[0]), mlx_pool_close(pools[1]);
}
