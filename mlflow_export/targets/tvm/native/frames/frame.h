/* A camera's frame, and the statuses for one. declarations.h.j2 has their public form. */
#ifndef MLX_FRAME_H
#define MLX_FRAME_H

#include <stddef.h>

enum {
  MLX_FRAME_NULL = 1,
  MLX_FRAME_NO_MEMORY = 6,
  MLX_FRAME_INVALID = 10,
  MLX_FRAME_TOO_SHORT = 11,
};
enum { MLX_RGBA = 1, MLX_YUV = 2 };
enum { MLX_LONGEST_SIDE = 32768 };

typedef struct {
  const void *data;
  size_t size;
  int row_stride, pixel_stride;
} mlx_plane;

typedef struct {
  int format, width, height, rotation;
  mlx_plane planes[3];
} mlx_frame;

#endif
