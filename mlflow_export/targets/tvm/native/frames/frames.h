/* Turns a camera's frame into the image that a model takes, as its training transform would. */
#ifndef MLX_FRAMES_H
#define MLX_FRAMES_H

#include <stdint.h>

#include "frame.h"
#include "pool.h"

#pragma GCC visibility push(hidden)

/* normalization/resizing.py says what these mean. Pairs are a height and a width. */
typedef enum { MLX_NEAREST, MLX_BILINEAR, MLX_BICUBIC, MLX_LANCZOS, MLX_OPENCV } mlx_filter;
typedef struct {
  int size[2], target[2];
  mlx_filter filter;
  enum { MLX_STRETCH, MLX_SHORTEST, MLX_COVER, MLX_FIT } rule;
  int cuts_to_even, fill;
  int channels; /* 3, or 1 for grey. */
  int formats;  /* The sum of those that are taken. */
} mlx_resizing;

/* `*memory` starts as NULL, is kept between calls, and is the caller's to free. It is replaced
 * only by a frame that needs more than any before. Without `image`, the image is written to that
 * memory, where `mlx_frame_image` finds it. */
int mlx_frame_prepare(const mlx_resizing *plan, const mlx_frame *frame, mlx_pool *pool,
                      void **memory, uint8_t *image);
const uint8_t *mlx_frame_image(const void *memory);

/* The left, top, right and bottom of the model's image, in the upright frame. Reads no plane. */
int mlx_frame_region(const mlx_resizing *plan, const mlx_frame *frame, float *region);

/* Moves boxes from the model's image to the upright frame, which `prepare` has accepted. */
void mlx_frame_place_boxes(const mlx_resizing *plan, const mlx_frame *frame, float *boxes,
                           int count);

#pragma GCC visibility pop

#endif
