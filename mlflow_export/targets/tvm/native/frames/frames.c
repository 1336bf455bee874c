/* A frame is read once, along its memory, and only where the model's image needs it. Rotation
 * happens as the small result is written. Build with -ffp-contract=off: the weights must round
 * as Pillow's do on every CPU. */
#include "frames.h"

#include "geometry.h"
#include "rows.h"

enum { BANDS = 4 }; /* Of the result's rows, for the threads to share. */

/* One band's memory. Its ring keeps the rows that the next result will take again. */
typedef struct {
  uint8_t *ring, *wide, *narrow;
  const uint8_t **kept, **rows;
} band;

/* It starts the memory that is kept between frames. The image, tables and bands follow. */
typedef struct {
  _Alignas(MLX_CACHE_LINE) uint64_t bytes;
  int width, height, rotation; /* Of the frames that the rest is for. */
  axis across, down;           /* Along a row of the frame's memory, and from row to row. */
  int starts_across, is_turned, is_opencv, is_padded, channels;
  size_t ring_row_bytes;
  ptrdiff_t origin; /* Where the first result goes in the image. */
  band bands[BANDS];
} layout;

static int has_valid_size(const mlx_frame *frame) {
  int rotation = frame->rotation;
  return smaller(frame->width, frame->height) >= 1 &&
         larger(frame->width, frame->height) <= MLX_LONGEST_SIDE &&
         (rotation == 0 || rotation == 90 || rotation == 180 || rotation == 270);
}

/* Nothing is asked for beyond the last sample, since Android's buffers end there. */
static int check_plane(const mlx_plane *plane, int rows, int columns, int bytes) {
  if (!plane->data) return MLX_FRAME_NULL;
  int64_t row = (int64_t)(columns - 1) * plane->pixel_stride + bytes;
  if (plane->pixel_stride < bytes || plane->row_stride < row) return MLX_FRAME_INVALID;
  uint64_t needed = (uint64_t)((int64_t)(rows - 1) * plane->row_stride + row);
  return plane->size < needed ? MLX_FRAME_TOO_SHORT : 0;
}

static int check_frame(const mlx_resizing *plan, const mlx_frame *frame) {
  int format = frame->format, height = frame->height, width = frame->width;
  if (!has_valid_size(frame) || (format != MLX_RGBA && format != MLX_YUV) ||
      !(format & plan->formats))
    return MLX_FRAME_INVALID;
  int status = check_plane(frame->planes, height, width, format == MLX_RGBA ? 4 : 1);
  for (int n = 1; n < 3 && format == MLX_YUV && !status; n++)
    status = check_plane(frame->planes + n, (height + 1) / 2, (width + 1) / 2, 1);
  return status;
}

static size_t image_bytes(const mlx_resizing *plan) {
  return (size_t)plan->size[0] * (size_t)plan->size[1] * (size_t)plan->channels;
}

/* The pointer is of use only if `own` turns out to have room for all that is taken. */
static void *take(const layout *own, uint64_t *used, uint64_t count, uint64_t item_bytes) {
  uint64_t start = *used;
  *used += (count * item_bytes + MLX_CACHE_LINE - 1) / MLX_CACHE_LINE * MLX_CACHE_LINE;
  return (void *)((uintptr_t)own + (uintptr_t)start);
}

/* Sets everything but the tables' content, and returns the bytes that it needs. */
static uint64_t lay_out(layout *own, const mlx_resizing *plan, const extent *extents) {
  uint64_t used = sizeof *own;
  take(own, &used, image_bytes(plan), 1);
  extent vertical = extents[0], horizontal = extents[1], row = extents[!own->is_turned];
  int rows_go_first = vertical.source - vertical.resized >
                      2 * (int64_t)larger(horizontal.source - horizontal.resized, 0);
  int is_same = vertical.source == vertical.resized && horizontal.source == horizontal.resized;
  own->is_opencv = plan->filter == MLX_OPENCV && !is_same;
  own->starts_across = !own->is_opencv && rows_go_first == own->is_turned;
  own->is_padded = vertical.count < plan->size[0] || horizontal.count < plan->size[1];
  own->channels = plan->channels;
  for (int n = 0; n < 2; n++) {
    axis *along = n == own->is_turned ? &own->down : &own->across;
    along->count = extents[n].count;
    along->is_copy = extents[n].source == extents[n].resized;
    along->most_taps = most_taps(plan->filter, extents[n]);
    along->starts = take(own, &used, (uint64_t)along->count, sizeof(int32_t));
    along->taps = take(own, &used, (uint64_t)along->count, sizeof(int32_t));
    along->weights = take(own, &used, (uint64_t)along->count, 4 * (uint64_t)along->most_taps);
  }
  own->ring_row_bytes = 4 * (size_t)(own->starts_across ? row.count : row.source);
  uint64_t taps = (uint64_t)own->down.most_taps;
  for (band *part = own->bands; part < own->bands + BANDS; part++) {
    part->ring = take(own, &used, taps, own->ring_row_bytes);
    part->wide = take(own, &used, (uint64_t)row.source, 4);
    part->narrow = take(own, &used, (uint64_t)row.count, 4);
    part->kept = take(own, &used, taps, sizeof(void *));
    part->rows = take(own, &used, taps, sizeof(void *));
  }
  return used;
}

static void fill_tables(layout *own, const mlx_resizing *plan, const extent *extents) {
  /* A frame is upright after a clockwise turn by its rotation. */
  int is_reversed[] = {own->rotation >= 180, own->rotation == 90 || own->rotation == 180};
  ptrdiff_t steps[] = {(ptrdiff_t)plan->size[1] * plan->channels, plan->channels};
  own->origin = 0;
  for (int n = 0; n < 2; n++) {
    axis *along = n == own->is_turned ? &own->down : &own->across;
    int margin = extents[n].first - extents[n].offset;
    mlx_filter filter = plan->filter == MLX_OPENCV && !own->is_opencv ? MLX_NEAREST : plan->filter;
    fill_axis(along, filter, extents[n], is_reversed[n]);
    along->step = is_reversed[n] ? -steps[n] : steps[n];
    own->origin += steps[n] * (margin + (is_reversed[n] ? along->count - 1 : 0));
  }
}

static layout *layout_for(const mlx_resizing *plan, const mlx_frame *frame, void **memory) {
  layout *own = *memory;
  if (own && own->width == frame->width && own->height == frame->height &&
      own->rotation == frame->rotation)
    return own;
  extent extents[2];
  measure(plan, frame, extents);
  layout trial = {.width = frame->width,
                  .height = frame->height,
                  .rotation = frame->rotation,
                  .is_turned = frame->rotation % 180 != 0};
  trial.bytes = lay_out(&trial, plan, extents);
  if (own && own->bytes >= trial.bytes) {
    trial.bytes = own->bytes;
  } else {
    if (trial.bytes > PTRDIFF_MAX || !(own = mlx_allocate((size_t)trial.bytes))) return NULL;
    free(*memory);
    *memory = own;
  }
  *own = trial;
  lay_out(own, plan, extents);
  fill_tables(own, plan, extents);
  return own;
}

/* A row of the frame, as the pass between rows takes it. */
static const uint8_t *next_row(const layout *own, const band *part, const mlx_frame *frame,
                               int row, uint8_t *out) {
  const axis *across = &own->across;
  int is_filtered = own->starts_across && !across->is_copy;
  const uint8_t *pixels = read_row(is_filtered ? part->wide : out, frame, own->channels == 1, row,
                                   across->low, across->high);
  if (is_filtered) filter_along(out, pixels, across);
  return is_filtered ? out : pixels;
}

/* Returns one row of the result, from `part->rows`. */
static const uint8_t *combine(const layout *own, const band *part, int result) {
  const axis *across = &own->across, *down = &own->down;
  const int32_t *weights = down->weights + (size_t)result * (size_t)down->most_taps;
  int taps = down->taps[result];
  if (own->is_opencv) {
    blend_rows(part->narrow, part->rows[0], part->rows[taps - 1], weights, across, own->is_turned);
    return part->narrow;
  }
  int is_narrow = own->starts_across || across->is_copy;
  uint8_t *out = is_narrow ? part->narrow : part->wide;
  int count = is_narrow ? across->count : across->high - across->low;
  if (taps > 1) filter_between(out, part->rows, weights, taps, count);
  const uint8_t *pixels = taps > 1 ? out : part->rows[0];
  if (is_narrow) return pixels;
  filter_along(part->narrow, pixels, across);
  return part->narrow;
}

static int resize_bands(void *const *pointers, void *scratch, int first, int end) {
  (void)scratch;
  const layout *own = pointers[0];
  const band *part = own->bands + first;
  const axis *down = &own->down;
  uint8_t *origin = (uint8_t *)pointers[2] + own->origin;
  int unread = 0;
  for (int result = down->count * first / BANDS; result < down->count * end / BANDS; result++) {
    int start = down->starts[result], slot = start % down->most_taps;
    for (int tap = 0; tap < down->taps[result]; tap++) {
      if (start + tap >= unread) {
        uint8_t *out = part->ring + (size_t)slot * own->ring_row_bytes;
        part->kept[slot] = next_row(own, part, pointers[1], start + tap, out);
        unread = start + tap + 1;
      }
      part->rows[tap] = part->kept[slot];
      slot = slot + 1 == down->most_taps ? 0 : slot + 1;
    }
    write_row(origin + result * down->step, own->across.step, combine(own, part, result),
              own->across.count, own->channels);
  }
  return 0;
}

const uint8_t *mlx_frame_image(const void *memory) {
  return (const uint8_t *)memory + sizeof(layout);
}

int mlx_frame_prepare(const mlx_resizing *plan, const mlx_frame *frame, mlx_pool *pool,
                      void **memory, uint8_t *image) {
  int status = check_frame(plan, frame);
  if (status) return status;
  layout *own = layout_for(plan, frame, memory);
  if (!own) return MLX_FRAME_NO_MEMORY;
  if (!image) image = (uint8_t *)mlx_frame_image(own);
  if (own->is_padded) __builtin_memset(image, plan->fill, image_bytes(plan));
  void *pointers[] = {own, (void *)frame, image};
  return mlx_pool_share(pool, resize_bands, pointers, BANDS);
}

static double in_frame(extent along, double position) {
  return (position + along.offset) * scale_of(along);
}

int mlx_frame_region(const mlx_resizing *plan, const mlx_frame *frame, float *region) {
  if (!has_valid_size(frame)) return MLX_FRAME_INVALID;
  extent extents[2];
  measure(plan, frame, extents);
  for (int n = 0; n < 4; n++) {
    int along = 1 - n % 2;
    region[n] = (float)in_frame(extents[along], n < 2 ? 0 : plan->size[along]);
  }
  return 0;
}

void mlx_frame_place_boxes(const mlx_resizing *plan, const mlx_frame *frame, float *boxes,
                           int count) {
  extent extents[2];
  measure(plan, frame, extents);
  for (int n = 0; n < 4 * count; n++) {
    extent along = extents[1 - n % 2];
    double position = in_frame(along, boxes[n]);
    if (plan->rule == MLX_FIT) /* Otherwise the graph has clipped it, if the source does. */
      position = position < 0 ? 0 : position > along.source ? along.source : position;
    boxes[n] = (float)position;
  }
}
